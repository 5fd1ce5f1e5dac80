# @package _global_
# IQL: offline, from demonstrations of mixed quality. Given steps=, it goes on online.
algo:
  name: iql
steps: 0
