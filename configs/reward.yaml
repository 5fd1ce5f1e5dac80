defaults:
  - task: franka
  - reward: vlm_similarity
  - _self_
