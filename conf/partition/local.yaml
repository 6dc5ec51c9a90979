# Each node reads only its own files, named by {node} in data.path.
_target_: dminimax.data.local
