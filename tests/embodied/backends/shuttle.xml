<mujoco>
  <worldbody>
    <site name="green" type="box" pos="0.2 -0.045 0.0005" size="0.03 0.025 0.0005" rgba="0.15 0.65 0.38 1"/>
    <site name="blue" type="box" pos="0.2 0.045 0.0005" size="0.03 0.025 0.0005" rgba="0.16 0.38 0.8 1"/>
    <body name="cube" pos="0.2 0 0.0125">
      <freejoint/>
      <geom type="box" size="0.0125 0.0125 0.0125" rgba="0.9 0.22 0.18 1" friction="0.5"/>
    </body>
  </worldbody>
</mujoco>
