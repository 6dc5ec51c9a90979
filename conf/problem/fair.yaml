# @package _global_
# A classifier whose decisions treat the data's groups alike.
problem:
  _target_: dminimax.problems.Fair
weighting: samples      # an auditor counts every row alike
stepsizes:
  constant: [0.1, 0.1]
  extragradient: [0.01, 0.1]
  adagradnorm: [1.0, 3.0]
  adagrad: [0.03, 0.1]
  adam: [0.003, 0.03]
  dneada_adam: [0.003, 0.003] # y moves up to ten times in a step
