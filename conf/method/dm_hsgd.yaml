# Variance reduction with gradient tracking.
_target_: dminimax.methods.dm_hsgd
