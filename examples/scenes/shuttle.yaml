# The Franka moves a cube between two mats, so each goal sets the scene for the other:
# embodied train --config examples/scenes/shuttle.yaml robot=sim practice.reset=undo
task:
  suite: scene
  name: shuttle
  robot: franka
  scene: shuttle.xml
  time_limit: 150
  kwargs: {control: position}
  starts:
    tool: {x: [0.48, 0.52], y: [-0.02, 0.02], z: [0.19, 0.21]}
    cube: {x: [0.46, 0.54], y: [-0.11, 0.11], yaw: [-0.25, 0.25]}
  offsets: [tool_to_cube]
  goals:
    to_blue: {mat: blue}
    to_green: {mat: green}
  instruction: Put the cube on the {mat} mat.
  success: near(cube, {mat}, within=0.045) and not grasped(cube)
  expert: grasp(cube); place({mat}); release()
bc:
  pose_noise: 1  # less than usual: the mats never move, so the tool's pose says where they are
