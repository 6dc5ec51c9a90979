# Node i averages with i - 1 and i + 1.
_target_: dminimax.graphs.ring
