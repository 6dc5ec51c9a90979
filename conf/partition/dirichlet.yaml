# Skewed class proportions; a smaller partition.alpha skews more.
_target_: dminimax.data.dirichlet
