# One Franka policy stacks whichever cubes it is told to: embodied train --config examples/scenes/cubes.yaml
task:
  suite: scene
  name: cubes
  robot: franka
  scene: cubes.xml
  time_limit: 150
  starts:
    tool: {x: [0.47, 0.53], y: [-0.03, 0.03], z: [0.12, 0.15]}
    red: {x: [0.46, 0.54], y: [-0.13, -0.11], yaw: [-0.2, 0.2]}
    green: {x: [0.46, 0.54], y: [-0.01, 0.01], yaw: [-0.2, 0.2]}
    blue: {x: [0.46, 0.54], y: [0.11, 0.13], yaw: [-0.2, 0.2]}
  offsets: [tool_to_red, tool_to_green, tool_to_blue, red_to_green, red_to_blue, green_to_blue]
  goals:
    red_on_green: {top: red, base: green}
    red_on_blue: {top: red, base: blue}
    green_on_red: {top: green, base: red}
    green_on_blue: {top: green, base: blue}
    blue_on_red: {top: blue, base: red}
    blue_on_green: {top: blue, base: green}
  instruction: Put the {top} cube on the {base} cube.
  wordings:  # model-labelled
    - Stack the {top} block on top of the {base} block.
    - Pick up the {top} one and set it on the {base} one.
    - "{top} on {base}"
    - Place the {top} cube onto the {base} cube, please.
    - Grab the {top} block and drop it on the {base} block.
    - The {top} cube goes on the {base} cube.
    - Take {top} and put it over {base}.
  success: on({top}, {base})
  expert: grasp({top}); place({base}); release()
policy:  # the offsets say all that matters of the cubes, and their poses would only distract
  observations: [tool_pose, tool_velocity, target_lead, gripper,
                 tool_to_red, tool_to_green, tool_to_blue, red_to_green, red_to_blue, green_to_blue]
