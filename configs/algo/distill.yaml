# @package _global_
# DAgger: a student, with cameras if the task has them, learns from algo.teacher.
algo:
  name: distill
policy:
  encoder: edge_cnn
steps: 50_000
