# A doubly stochastic matrix: a headerless CSV file (path) or inline (weights).
_target_: dminimax.graphs.files.matrix
