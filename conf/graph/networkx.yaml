# A networkx generator by name (generator), with its arguments (args).
_target_: dminimax.graphs.files.networkx
