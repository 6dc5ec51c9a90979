# Each node averages with about half of the others.
_target_: dminimax.graphs.dense
