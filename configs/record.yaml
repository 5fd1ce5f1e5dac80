defaults:
  - task: franka
  - robot: sim
  - teleop: keyboard
  - _self_
