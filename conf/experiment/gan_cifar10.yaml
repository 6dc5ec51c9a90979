# @package _global_
# The paper's WGAN-GP, at its size. It needs GPUs, and the inception extra.
defaults:
  - override /problem: gan
  - override /data: cifar10
  - override /partition: by_label
  - override /graph: exponential
  - override /method: dadast_adam
nodes: 10
steps: 10000
batch_size: 128
eval_every: 500
gradient_samples: 0
problem:
  width: 1024
  critic_norm: instance
  scores: inception
  score_samples: 8000
method:
  betas: [0.5, 0.9]
  lr_x: 0.001
  lr_y: ${method.lr_x}
report:
  panels: method.lr_x
hydra:
  sweeper:
    params:
      method: dadast_adam,dtiada_adam,dadam
      method.lr_x: 0.001,0.01,0.05
