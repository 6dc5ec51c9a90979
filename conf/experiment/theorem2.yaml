# @package _global_
# Theorem 2: the running mean of ‖∇Φ‖² falls with K, and the two stepsizes separate.
defaults:
  - override /problem: quadratic
nodes: 16
steps: 3000
log_every: 1
problem:
  noise: 0.1
method:
  lr_x: 0.3
  lr_y: 0.3
  alpha: 0.6
  beta: 0.4
report:
  panels: graph
hydra:
  sweeper:
    params:
      graph: ring,exponential,complete
      method.alpha: 0.55,0.75
      method.beta: 0.25,0.45
