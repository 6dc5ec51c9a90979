# A grid whose rows and columns wrap around.
_target_: dminimax.graphs.torus
