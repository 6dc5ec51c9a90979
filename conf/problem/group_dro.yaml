# @package _global_
# The loss of the worst group.
problem:
  _target_: dminimax.problems.GroupDRO
stepsizes:
  constant: [0.1, 0.1]
  extragradient: [0.01, 0.01]
  adagradnorm: [3.0, 3.0]
  adagrad: [0.03, 0.1]
  adam: [0.003, 0.003]
