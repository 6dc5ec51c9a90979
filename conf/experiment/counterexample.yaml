# @package _global_
# Theorem 1: a start that D-TiAda never leaves.
defaults:
  - override /problem: counterexample
  - override /graph: complete
method:
  init: 0
report: {}
hydra:
  sweeper:
    params:
      method: dadast,dtiada
