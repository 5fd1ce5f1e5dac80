# Our own plain SAC: RLPD with two critics, no demonstrations, and Stable-Baselines3's settings.
name: rlpd
dense_reward: true
demo_share: 0
success_share: 0
steps_per_update: 1
warmup_steps: 100
critic: {members: 2, width: 256, activation: relu, layer_norm: false}
critic_batch: 256
critic_learning_rate: 3.0e-4
critic_tau: 0.005
return_chunks: 1
average_tau: 1
final_rate: 1
entropy: -1
temperature: 1
temperature_learning_rate: 3.0e-4
