# @package _global_
# WGAN-GP on any image source.
problem:
  _target_: dminimax.problems.GAN
stepsizes:
  constant: [0.003, 0.003]
  adagradnorm: [0.3, 0.3]
  adagrad: [0.01, 0.01]
  adam: [0.0002, 0.006]
