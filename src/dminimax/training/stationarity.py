"""How near the averaged model is to a solution. These are collectives, called inside `averaged`."""

import torch
from torch import Tensor

from dminimax.comm.group import Group
from dminimax.data.samples import Samples
from dminimax.sets import project_rows
from dminimax.settings.randomness import seed_globals
from dminimax.training.hosted import HostedProblems
from dminimax.training.scoring import state_kept


def position(nodes: HostedProblems) -> dict[str, float]:
    """Where the players are, if each is one number, and ‖∇Φ‖² if the problem knows it."""
    players, metrics = nodes.trained(), {}
    if all(sum(p.numel() for p in player) <= 1 for player in players.values()):
        metrics = {f"{name}_mean": ps[0].item() for name, ps in players.items() if ps}
    with torch.no_grad():
        phi_gradient = nodes.first.phi_gradient()
    if phi_gradient is not None and nodes.members is None:  # Φ is that of all nodes
        metrics["grad_phi_norm_sq"] = _norm_sq(phi_gradient)
    return metrics


def gradient_norms(nodes: HostedProblems, group: Group) -> dict[str, float]:
    """Of the global objective. Under a constraint, those of the residual z − P(z ∓ ∇f)."""
    job = nodes.job
    if job.shards is not None and not job.settings.gradient_samples:
        return {}
    nodes.clear_gradients()
    with state_kept(list(nodes.problems.values())):
        if job.shards is None:
            nodes.backward_exact()
        else:
            for node, samples in job.shards.train.items():
                _backward_over(nodes, node, samples)
    players, norms = nodes.trained(), {"y": 0.0}
    names = list(filter(players.get, "xy"))
    gradients = group.means([nodes.summed_gradient(name)[None] for name in names])
    for name, gradient in zip(names, gradients, strict=True):
        if (projection := job.projections[name]) is not None:
            point = torch.cat([parameter.detach().flatten() for parameter in players[name]])
            stepped = point + gradient if name == "y" else point - gradient
            project_rows(projection, stepped[None], key=f"project_{name}")
            gradient = stepped - point
        norms[name] = _norm_sq(gradient)
    return {"grad_norm_sq": norms["x"] + norms["y"], "grad_x_norm_sq": norms["x"]}


def _backward_over(nodes: HostedProblems, node: int, samples: Samples) -> None:
    settings = nodes.job.settings
    count = min(len(samples), max(2, settings.gradient_samples // nodes.job.graph.size))
    size = settings.batch_size
    while 1 < size < count and count % size == 1:  # batch norm refuses a batch of one
        size += 1
    seed_globals(settings.seed, "metrics", node)
    for own, batch in nodes.feeds[node].batches([samples], size, count).with_sizes():
        nodes.backward_node(node, batch, share=own / count)


def _norm_sq(vector: Tensor) -> float:
    return torch.linalg.vector_norm(vector, dtype=torch.float64).square().item()
