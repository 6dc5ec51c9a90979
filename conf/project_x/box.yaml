# Every coordinate from project_x.low to project_x.high.
_target_: dminimax.sets.Box
