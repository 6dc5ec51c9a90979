# torch's SGD, with a local momentum.
_target_: dminimax.methods.sgd
