# A Franka FR3, through franky. It needs robot.host and robot.table_height.
name: franka
