# Local Adam for each player.
_target_: dminimax.methods.dadam
