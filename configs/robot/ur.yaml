# A UR3e, UR5e or UR10e, through ur-rtde. It needs robot.host, model, tool_length and table_height.
name: ur
