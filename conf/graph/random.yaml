# A connected draw that joins each pair of nodes with probability p.
_target_: dminimax.graphs.random
