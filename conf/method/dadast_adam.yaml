# D-AdaST with Adam's moments.
_target_: dminimax.methods.dadast_adam
