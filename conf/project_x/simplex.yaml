# Non-negative weights that add up to 1.
_target_: dminimax.sets.Simplex
