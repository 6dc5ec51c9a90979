# @package _global_
# The nodes sum small sketches of their gradients.
defaults:
  - override /graph: one_peer
links: slow
log_every: 500   # each row takes the mean of the model over all nodes
eval_every: 500
