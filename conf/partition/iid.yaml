# Shuffle, and deal evenly.
_target_: dminimax.data.iid
