# @package _global_
# robust_mnist at a size that two cores finish.
defaults:
  - robust_mnist
  - _self_
steps: 200
batch_size: 16
eval_every: 40
gradient_samples: 2560
problem:
  norm: none
