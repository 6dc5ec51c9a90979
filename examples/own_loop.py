"""A robust classifier in a loop of your own. Each process is a node, with data of its own.

python examples/own_loop.py
torchrun --nproc-per-node 4 examples/own_loop.py
"""

import torch
from torch import nn

import dminimax as dm


def sample(count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Points in the plane, labelled by whether they lie outside a circle."""
    points = torch.randn(count, 2)
    return points, (points.norm(dim=1) > 1.2).long()


net = dm.Network(dm.graphs.ring())
torch.manual_seed(net.rank)

model = nn.Sequential(nn.Linear(2, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, 2))
shift = nn.Parameter(torch.zeros(2))  # the adversary moves every input by this much
opt = dm.Minimax(model, shift, dm.methods.dadast(), net, project_y=dm.sets.Ball(0.1))

for _ in range(200):
    points, labels = sample(128)
    opt.zero_grad()
    nn.functional.cross_entropy(model(points + shift), labels).backward()
    opt.step()  # the model descends, the shift ascends, and both are gossiped

model.eval()
with opt.averaged(), torch.no_grad():  # every rank enters
    points, labels = sample(2000)
    accuracy = (model(points + shift).argmax(1) == labels).float().mean()
if net.rank == 0:
    print(f"accuracy {accuracy:.3f} on {net.nodes} node(s)")
