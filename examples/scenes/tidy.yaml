# A long task, for a high level that picks among the phrases of tidy_phrases.yaml: see docs/language.md.
task:
  suite: scene
  name: tidy
  robot: franka
  scene: tidy.xml
  instruction: Tidy the table.
  time_limit: 400
  starts:
    tool: {x: [0.45, 0.58], y: [-0.13, 0.13], z: [0.07, 0.13]}
    red: {x: [0.43, 0.5], y: [0.11, 0.13], yaw: [-0.2, 0.2]}
    green: {x: [0.43, 0.5], y: [-0.01, 0.01], yaw: [-0.2, 0.2]}
    blue: {x: [0.43, 0.5], y: [-0.13, -0.11], yaw: [-0.2, 0.2]}
  offsets: [tool_to_red, tool_to_green, tool_to_blue, red_to_left, green_to_middle, blue_to_right]
  success: >-
    near(red, left, within=0.032) and near(green, middle, within=0.032) and near(blue, right, within=0.032)
    and not (grasped(red) or grasped(green) or grasped(blue))
  expert: |
    grasp(red); place(left); release()
    grasp(green); place(middle); release()
    grasp(blue); place(right); release()
