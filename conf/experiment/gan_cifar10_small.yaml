# @package _global_
# The paper's WGAN-GP comparison, at a size that two cores finish.
defaults:
  - override /problem: gan
  - override /data: cifar10
  - override /partition: by_label
  - override /graph: exponential
  - override /method: dadast_adam
nodes: 10
steps: 1500
batch_size: 16
eval_every: 150
gradient_samples: 0
method:
  betas: [0.5, 0.9]
  lr_x: 0.0002
  lr_y: 0.006
report: {}
hydra:
  sweeper:
    params:
      method: dadast_adam,dtiada_adam,dadam
