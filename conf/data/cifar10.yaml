# CIFAR-10, from data.root.
_target_: dminimax.data.cifar10
