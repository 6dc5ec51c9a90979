# @package _global_
# MNIST on 20 nodes that hold two classes each.
defaults:
  - override /data: mnist
  - override /partition: by_label
  - override /graph: exponential
  - override /method: dadast_adam
nodes: 20
steps: 1000
eval_every: 200
gradient_samples: 1280
problem:
  attack_steps: 0
