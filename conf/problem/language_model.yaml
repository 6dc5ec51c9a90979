# @package _global_
# A causal language model, from problem.model, on each site's own text.
defaults:
  - override /data: text
  - override /method: adamw
problem:
  _target_: dminimax.problems.LanguageModel
batch_size: 8
gradient_samples: 0
stepsizes:
  adam: [0.0005, 0.02]
