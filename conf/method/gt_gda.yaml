# dgda with gradient tracking.
_target_: dminimax.methods.gt_gda
