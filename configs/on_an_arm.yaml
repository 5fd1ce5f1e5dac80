# What `train robot=` changes. An arm's time is dear, so there are fewer episodes, and more updates for each.
steps: 20_000
second_core: false  # the arm's processes need it more
eval: {episodes: 20, validation_episodes: 20, every: 2500, tiebreak_episodes: 0, from_practice: true}
checkpoint: {every: 1000}
tuned:
  ogpo: {steps_per_update: 2, warmup_steps: 1500, warmup_updates: 500}
  residual: {steps_per_update: 2, warmup_steps: 1500, warmup_updates: 500}
  expo: {steps_per_update: 4, warmup_steps: 1500, warmup_updates: 500}
  dsrl: {steps_per_update: 2, warmup_steps: 1500, warmup_updates: 500}
  rlpd: {steps_per_update: 1}
