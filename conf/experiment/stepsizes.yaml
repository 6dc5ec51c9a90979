# @package _global_
# Final error against stepsize, over six orders of magnitude. The runs that diverge say so.
defaults:
  - override /problem: quadratic
  - override /graph: exponential
nodes: 16
steps: 1000
log_every: 100
eval_every: 0
method:
  lr_x: 1
  lr_y: ${method.lr_x}
hydra:
  sweeper:
    params:
      method: glob(*,exclude=[auto,dtiada_uncoupled])
      method.lr_x: 1e-4,1e-3,1e-2,1e-1,1,10,100
