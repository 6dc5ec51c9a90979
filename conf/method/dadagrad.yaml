# Local AdaGrad for each player.
_target_: dminimax.methods.dadagrad
