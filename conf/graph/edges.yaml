# An edge list: a file with two 0-based node ids a line (path) or inline (edges).
_target_: dminimax.graphs.files.edges
