# Matrices used in turn: CSV files (paths) or inline (matrices).
_target_: dminimax.graphs.files.sequence
