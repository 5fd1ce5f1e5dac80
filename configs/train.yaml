# A group's file holds only what differs from the defaults in its dataclass.
# `embodied train --cfg job` prints every setting, and docs/configuration.md describes them.
defaults:
  - task: franka
  - policy: flow
  - algo: ogpo
  - reward: task
  - logger: jsonl
  - runtime: local
  - robot: null
  - teleop: null
  - _self_
