# @package _global_
# A game on which plain descent-ascent spirals outwards.
problem:
  _target_: dminimax.problems.Bilinear
steps: 2000
dtype: float64
log_every: 10
checkpoint_every: 5000
stepsizes:
  constant: [0.2, 0.2]
  adagradnorm: [0.5, 0.5]
  adagrad: [0.3, 0.3]
  adam: [0.003, 0.003]
