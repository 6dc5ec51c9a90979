# @package _global_
# The paper's equation 15.
problem:
  _target_: dminimax.problems.Synthetic
nodes: 50
dtype: float64
log_every: 10
checkpoint_every: 5000
stepsizes:
  constant: [0.002, 0.1]
  adagradnorm: [0.02, 0.1]
  adagrad: [0.02, 0.1]
  adam: [0.001, 0.01]
