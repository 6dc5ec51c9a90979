# dadast_adam with gradient tracking.
_target_: dminimax.methods.dadast_adam_gt
