# DPPO: on-policy PPO through the denoising chain.
name: dppo
