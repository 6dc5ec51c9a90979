# dadast with gradient tracking.
_target_: dminimax.methods.dadast_gt
