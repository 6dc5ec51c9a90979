# Node i sends to i + 1.
_target_: dminimax.graphs.directed_ring
