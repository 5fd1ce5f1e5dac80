<mujoco>
  <default>
    <geom type="box" size="0.02 0.02 0.02" friction="0.5"/>
    <site type="box" size="0.035 0.035 0.0005"/>
  </default>
  <worldbody>
    <site name="left" pos="0.57 0.12 0.0005" rgba="0.95 0.65 0.62 1"/>
    <site name="middle" pos="0.57 0 0.0005" rgba="0.62 0.85 0.7 1"/>
    <site name="right" pos="0.57 -0.12 0.0005" rgba="0.62 0.72 0.92 1"/>
    <body name="red" pos="0.45 0.12 0.02"><freejoint/><geom rgba="0.9 0.22 0.18 1"/></body>
    <body name="green" pos="0.45 0 0.02"><freejoint/><geom rgba="0.15 0.65 0.38 1"/></body>
    <body name="blue" pos="0.45 -0.12 0.02"><freejoint/><geom rgba="0.16 0.38 0.8 1"/></body>
  </worldbody>
</mujoco>
