# @package _global_
# OGPO with its authors' settings for Robomimic Square. It needs a GPU, and has not been run at length.
policy:
  chunk: 4
  denoising_steps: 10
  width: 512
  depth: 4
algo:
  name: ogpo
  gamma: 0.99
  steps_per_update: 1
  round: 1
  demos_in_replay: false
  critic: {members: 10, width: 512, depth: 4}
  critic_batch: 256
  critic_learning_rate: 3.0e-4
  critic_tau: 0.05
  return_chunks: 1
  success_share: 0
  failure_share: 0
  actor_learning_rate: 4.5e-5
  actor_tau: 0.005
  average_tau: 0.005
  final_rate: 1
  sigma: 0.05
  states: 256
  group: 32
  paired_noise: false
  advantage: mean
  scale_advantage: false
  clip: 0.01
  pg_weight: 1
  pg_by_evidence: false
  bc_weight: 1
  bc_batch: 256
  best_of: 8
