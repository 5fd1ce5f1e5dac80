# @package _global_
# Meta-World's 50 tasks.
task:
  suite: metaworld
  name: peg-insert-side
# The same for all of them. docs/suites.md gives the reasons.
policy:
  resolution: 0.03
  chunk: 8
tuned:
  ogpo:
    return_chunks: 3
    advantage: mean
    pg_by_evidence: false
