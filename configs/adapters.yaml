# What `init=` changes for each kind of outside policy: the default method, and settings for each method.
# Any other type of LeRobot policy, and an openpi server, is `frozen`.
frozen:
  algo: residual
diffusion:  # docs/lerobot.md gives the reasons
  algo: ogpo
  share_of_own_rate: 0.1  # OGPO's actor_learning_rate, as a share of the checkpoint's optimizer_lr
  tuned:
    ogpo:
      steps_per_update: 16
      states: 32
      bc_batch: 32
      ratio: guard
      dynamics: true
      critic: {members: 3, width: 64}
      critic_batch: 64
      critic_learning_rate: 1.0e-3
      return_chunks: 4
      advantage: mean
      pg_weight: 0.6
      pg_by_evidence: false
      pg_by_failure: true
smolvla:  # a state's keys and values are megabytes, so batches are small
  algo: dsrl
  tuned:
    ogpo: {round: 1, states: 4, bc_batch: 8, critic_batch: 16, steps_per_update: 50, actor_learning_rate: 1.0e-4}
    dsrl: {critic_batch: 16, steps_per_update: 50}
