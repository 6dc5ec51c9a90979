# @package _global_
# A classifier against a PGD perturbation of each sample.
problem:
  _target_: dminimax.problems.Adversarial
stepsizes:
  constant: [0.1, 0.1]
  extragradient: [0.01, 0.01]
  adagradnorm: [3.0, 0.1]
  adagrad: [0.03, 0.1]
  adam: [0.003, 0.003]
