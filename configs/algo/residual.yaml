# TD3 trains a correction to each step of the frozen clone, after ResFiT.
name: residual
