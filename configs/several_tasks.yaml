# What changes when a run has several tasks. docs/language.md gives the reasons.
settings:
  policy: {width: 256}
  bc: {batch_size: 256, learning_rate: 1.5e-3}
  eval: {episodes: 50, validation_episodes: 10, tiebreak_episodes: 20}
# Those under `algo` are for OGPO.
  algo:
    critic: {width: 128}
    critic_batch: 256
    success_window: 8000
with_init:
  algo: {pg_by_failure: true}
# These are multiplied by the number of tasks.
for_each_task:
  steps: 25_000
  bc.steps: 500
  eval.every: 2500
  checkpoint.every: 2500
  algo.warmup_steps: 1000
  algo.warmup_updates: 150
for_each_task_with_cameras:
  bc.steps: 2000
