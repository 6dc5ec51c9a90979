# No stepsize to choose.
_target_: dminimax.methods.auto
