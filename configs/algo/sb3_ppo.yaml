# Stable-Baselines3's PPO, from scratch, on the task's own reward.
name: sb3_ppo
