# The baseline with no gossip: gradients are averaged before the rule, as under DDP.
_target_: dminimax.graphs.centralized
