# Node 0 is every other node's only neighbour.
_target_: dminimax.graphs.star
