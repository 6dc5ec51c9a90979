# @package _global_
# The paper's equation 6, where local adaptive stepsizes stall.
problem:
  _target_: dminimax.problems.TwoNode
nodes: 2
steps: 20000
dtype: float64
log_every: 10
checkpoint_every: 5000
stepsizes:
  constant: [0.01, 0.1]
  adagradnorm: [0.1, 0.1]
  adagrad: [0.1, 0.1]
  adam: [0.001, 0.01]
