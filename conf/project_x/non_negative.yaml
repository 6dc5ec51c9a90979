# No coordinate below zero.
_target_: dminimax.sets.NonNegative
