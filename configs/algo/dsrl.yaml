# DSRL: SAC chooses the frozen clone's starting noise.
name: dsrl
