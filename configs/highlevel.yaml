defaults:
  - task: null  # the long task
  - _self_
