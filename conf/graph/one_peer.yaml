# The exponential graph, one offset a round.
_target_: dminimax.graphs.one_peer
