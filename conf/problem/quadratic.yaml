# @package _global_
# Heterogeneous nodes, with a known saddle point.
problem:
  _target_: dminimax.problems.Quadratic
steps: 5000
dtype: float64
log_every: 10
checkpoint_every: 5000
stepsizes:
  constant: [0.03, 0.03]
  adagradnorm: [1.0, 1.0]
  dadast_gt: [0.3, 0.3]
  adagrad: [0.3, 0.3]
  adam: [0.003, 0.003]
