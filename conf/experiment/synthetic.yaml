# @package _global_
# Equation 15, at 50 and 100 nodes.
defaults:
  - override /problem: synthetic
  - override /graph: exponential
method:
  lr_x: 0.02
  lr_y: 0.1
report:
  panels: nodes
hydra:
  sweeper:
    params:
      nodes: 50,100
      method: dadast,dtiada
      method.lr_x: 0.02,0.1
      seed: 0,1,2
