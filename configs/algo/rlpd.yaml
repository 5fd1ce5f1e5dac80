# RLPD: SAC from scratch, with half of each batch from the demonstrations.
name: rlpd
