# The Euclidean ball of project_y.radius.
_target_: dminimax.sets.Ball
