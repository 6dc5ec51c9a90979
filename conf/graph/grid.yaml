# A rectangle, as near a square as the node count allows unless rows is set.
_target_: dminimax.graphs.grid
