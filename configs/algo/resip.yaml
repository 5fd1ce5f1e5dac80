# ResiP: PPO trains a correction to each step of the frozen clone.
name: resip
