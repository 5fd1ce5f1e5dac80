# Stable-Baselines3's SAC, from scratch, on the task's own reward.
name: sb3_sac
