# Looks ahead, then moves from where it was.
_target_: dminimax.methods.extragradient
