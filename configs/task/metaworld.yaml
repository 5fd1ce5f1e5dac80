# @package _global_
# Meta-World's 50 tasks.
task:
  suite: metaworld
  name: peg-insert-side
# One setting for all 50 tasks. Their clones can be weak, and a cautious gradient then wastes steps.
tuned:
  ogpo:
    advantage: mean
    pg_by_evidence: false
