# @package _global_
# Adroit: a five-fingered hand, with door, hammer, pen and ball.
task:
  suite: adroit
  name: door
# Its episodes are long and its demonstrations slow. See docs/suites.md.
policy:
  chunk: 8
tuned:
  ogpo:
    gamma: 0.995
    return_chunks: 4
    sigma: 0.1
