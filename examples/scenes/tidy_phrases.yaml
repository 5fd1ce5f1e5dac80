# The phrases of tidy.yaml. Each starts from anywhere that the long task may have left things.
task:
  suite: scene
  name: tidy_phrases
  robot: franka
  scene: tidy.xml
  time_limit: 150
  starts:
    tool: {x: [0.45, 0.58], y: [-0.13, 0.13], z: [0.07, 0.13]}
    red: {x: [0.43, 0.58], y: [0.11, 0.13], yaw: [-0.2, 0.2]}
    green: {x: [0.43, 0.58], y: [-0.01, 0.01], yaw: [-0.2, 0.2]}
    blue: {x: [0.43, 0.58], y: [-0.13, -0.11], yaw: [-0.2, 0.2]}
  offsets: [tool_to_red, tool_to_green, tool_to_blue, red_to_left, green_to_middle, blue_to_right]
  goals:
    red: {cube: red, mat: left}
    green: {cube: green, mat: middle}
    blue: {cube: blue, mat: right}
  instruction: Put the {cube} cube on its mat.
  success: near({cube}, {mat}, within=0.032) and not near(tool, {cube}, within=0.045)
  expert: grasp({cube}); place({mat}); release()
policy:
  observations: [tool_pose, tool_velocity, target_lead, gripper,
                 tool_to_red, tool_to_green, tool_to_blue, red_to_left, green_to_middle, blue_to_right]
