# The Euclidean ball of project_x.radius.
_target_: dminimax.sets.Ball
