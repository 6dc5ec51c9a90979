# Nodes average in pairs, drawn afresh each round.
_target_: dminimax.graphs.random_matchings
