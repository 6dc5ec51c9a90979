# Every coordinate from project_y.low to project_y.high.
_target_: dminimax.sets.Box
