"""A small GAN in a loop of your own. The data lie on a circle, and each node sees one arc.

python examples/own_loop_gan.py
torchrun --nproc-per-node 4 examples/own_loop_gan.py
"""

import torch
from torch import nn
from torch.nn.functional import softplus

import dminimax as dm

BATCH, LATENTS = 128, 2


def mlp(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(inputs, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, outputs)
    )


net = dm.Network(dm.graphs.exponential())
torch.manual_seed(net.rank)

G, D = mlp(LATENTS, 2), mlp(2, 1)
method = dm.methods.dadast_adam_gt(lr_x=1e-3, lr_y=5e-2, betas=(0.5, 0.9))
opt = dm.Minimax(G, D, method, net)

for _ in range(600):
    angles = 2 * torch.pi * (net.rank + torch.rand(BATCH)) / net.nodes
    real = torch.column_stack([angles.cos(), angles.sin()]) + 0.05 * torch.randn(BATCH, 2)
    on_real, on_fake = D(real), D(G(torch.randn(BATCH, LATENTS)))
    opt.zero_grad()
    opt.backward(  # each player minimises its own loss, so nothing needs detaching
        x_loss=softplus(-on_fake).mean(),
        y_loss=(softplus(-on_real) + softplus(on_fake)).mean(),
    )
    opt.step()

with opt.averaged(), torch.no_grad():
    samples = G(torch.randn(2000, LATENTS))
if net.rank == 0:
    near = samples[(samples.norm(dim=1) - 1).abs() < 0.25]
    shares = torch.histc(torch.atan2(*near.T), 4, -torch.pi, torch.pi) / len(samples)
    print("share of samples near each quarter of the circle:", *(f"{s:.2f}" for s in shares))
