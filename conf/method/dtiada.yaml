# TiAda's adaptive stepsizes, kept local.
_target_: dminimax.methods.dtiada
