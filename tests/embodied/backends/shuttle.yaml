# The shuttle of examples/scenes, for the SO-101, which is quicker to simulate.
task:
  suite: scene
  name: shuttle
  robot: so101
  scene: shuttle.xml
  time_limit: 120
  starts:
    tool: {x: [0.19, 0.21], y: [-0.01, 0.01], z: [0.07, 0.08]}
    cube: {x: [0.17, 0.23], y: [-0.07, 0.07], yaw: [-0.25, 0.25]}
  offsets: [tool_to_cube]
  goals:
    to_blue: {mat: blue}
    to_green: {mat: green}
  instruction: Put the cube on the {mat} mat.
  success: near(cube, {mat}, within=0.028) and not grasped(cube)
  expert: grasp(cube); place({mat}); release()
