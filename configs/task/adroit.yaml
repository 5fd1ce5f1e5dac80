# @package _global_
# Adroit: a five-fingered hand, with door, hammer, pen and ball.
task:
  suite: adroit
  name: door
tuned:
  ogpo:
    sigma: 0.1
