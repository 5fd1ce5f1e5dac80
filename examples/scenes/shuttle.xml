<mujoco>
  <worldbody>
    <site name="green" type="box" pos="0.5 -0.07 0.0005" size="0.045 0.045 0.0005" rgba="0.15 0.65 0.38 1"/>
    <site name="blue" type="box" pos="0.5 0.07 0.0005" size="0.045 0.045 0.0005" rgba="0.16 0.38 0.8 1"/>
    <body name="cube" pos="0.5 0 0.02">
      <freejoint/>
      <geom type="box" size="0.02 0.02 0.02" rgba="0.9 0.22 0.18 1" friction="0.5"/>
    </body>
  </worldbody>
</mujoco>
