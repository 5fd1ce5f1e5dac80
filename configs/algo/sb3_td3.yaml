# Stable-Baselines3's TD3, from scratch, on the task's own reward.
name: sb3_td3
