# Adaptive stepsizes that the nodes gossip.
_target_: dminimax.methods.dadast
