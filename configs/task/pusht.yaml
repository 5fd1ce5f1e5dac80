# @package _global_
# Push-T. It has no scripted expert, so it needs demos.path.
task:
  suite: pusht
  name: pusht
# Sized for its 206 human demonstrations, whose actions are positions in pixels. See docs/suites.md.
policy:
  width: 256
  depth: 4
  chunk: 8
  horizon: 12
  history: 2
  relative_to: state
  resolution: 0.5
bc:
  steps: 20_000
tuned:
  ogpo:
    pg_by_evidence: false
    warmup_steps: 20_000
    warmup_updates: 2000
    critic: {width: 192}
    critic_batch: 256
    return_chunks: 1
    sigma: 0.1
    best_of: 8
steps: 200_000
eval:
  every: 50_000
