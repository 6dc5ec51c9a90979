# TiAda with Adam's moments, kept local.
_target_: dminimax.methods.dtiada_adam
