# @package _global_
# Equation 6: D-AdaST reaches the stationary line, and both forms of D-TiAda stall.
defaults:
  - override /problem: two_node
  - override /graph: complete
report: {}
hydra:
  sweeper:
    params:
      method: dadast,dtiada,dtiada_uncoupled
