# Every node hears every other.
_target_: dminimax.graphs.complete
