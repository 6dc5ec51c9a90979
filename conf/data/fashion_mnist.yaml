# Fashion-MNIST, from data.root.
_target_: dminimax.data.fashion_mnist
