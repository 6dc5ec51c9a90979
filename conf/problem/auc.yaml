# @package _global_
# The area under the ROC curve.
problem:
  _target_: dminimax.problems.AUC
stepsizes:
  constant: [0.1, 0.1]
  adagradnorm: [3.0, 3.0]
  dadast_gt: [1.0, 1.0]
  adagrad: [0.03, 0.1]
  adam: [0.003, 0.003]
