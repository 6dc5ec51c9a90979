# MNIST, from data.root.
_target_: dminimax.data.mnist
