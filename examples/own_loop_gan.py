"""A small GAN in a loop of your own. The data are four clusters, shared out among the nodes.

python examples/own_loop_gan.py
torchrun --nproc-per-node 4 examples/own_loop_gan.py
"""

import torch
from torch import nn
from torch.nn.functional import softplus

import dminimax as dm

CENTRES = torch.tensor([[1.0, 1.0], [1.0, -1.0], [-1.0, -1.0], [-1.0, 1.0]])
BATCH, LATENTS = 128, 2


def mlp(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(inputs, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, outputs)
    )


net = dm.Network(dm.graphs.exponential())
torch.manual_seed(net.rank)
own_centres = CENTRES[net.rank % len(CENTRES) :: net.nodes]

G, D = mlp(LATENTS, 2), mlp(2, 1)
method = dm.methods.dadast_adam_gt(lr_x=2e-3, lr_y=2e-2, betas=(0.5, 0.9))
opt = dm.Minimax(G, D, method, net)

for _ in range(600):
    real = own_centres[torch.randint(len(own_centres), [BATCH])] + 0.1 * torch.randn(BATCH, 2)
    on_real, on_fake = D(real), D(G(torch.randn(BATCH, LATENTS)))
    opt.zero_grad()
    opt.backward(  # each player minimises its own loss, so nothing needs detaching
        x_loss=softplus(-on_fake).mean(),
        y_loss=(softplus(-on_real) + softplus(on_fake)).mean(),
    )
    opt.step()

with opt.averaged(), torch.no_grad():
    distances = torch.cdist(G(torch.randn(2000, LATENTS)), CENTRES)
if net.rank == 0:
    shares = (distances < 0.4).float().mean(0)
    print("share of samples at each cluster:", *(f"{share:.2f}" for share in shares))
