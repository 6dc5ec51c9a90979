"""How far apart the nodes are, in their iterates and in their stepsizes."""

from collections.abc import Mapping

import torch
from torch import Tensor

from dminimax.errors import Diverged
from dminimax.methods.engine import Engine
from dminimax.methods.guard import MOST_BAD_STEPS
from dminimax.network import Network
from dminimax.player import Player


@torch.no_grad()
def diagnose(
    engine: Engine, network: Network, rates: Mapping[str, float]
) -> tuple[dict[str, float], dict[str, list[float]]]:
    """The network's metrics, and some of them node by node. A collective."""
    rule, guard, players = engine.rule, engine.oracle.guard, engine.workspace.players
    columns = {
        "consensus_x": _squared_distances(players["x"], network),
        "consensus_y": _squared_distances(players["y"], network),
        "stepsize_x": rates["x"] * rule.stepsize("x"),
        "stepsize_y": rates["y"] * rule.stepsize("y"),
        "v": rule.accumulator("x"),
        "u": rule.accumulator("y"),
        "skipped": guard.skipped,
        "failed_at": guard.failed_at,
    }
    table = network.table(torch.column_stack(list(columns.values())))
    nodes = dict(zip(columns, table.T, strict=True))
    _check_health(nodes, engine)

    shown = ["consensus_x", "stepsize_x"] + (
        ["consensus_y", "stepsize_y"] * bool(players["y"].size)
    )
    metrics = {name: nodes[name].mean().item() for name in shown}
    metrics["zeta_v_sq"] = _inconsistency(nodes["v"], rule.exponents["x"])
    if players["y"].size:
        metrics["zeta_u_sq"] = _inconsistency(nodes["u"], rule.exponents["y"])
    metrics["gradient_calls"] = engine.workspace.counters["gradient_calls"]
    metrics["bytes_sent"] = engine.workspace.bytes_sent()
    metrics["skipped_gradients"] = int(nodes["skipped"].sum())
    return metrics, {name: nodes[name].tolist() for name in shown}


def _squared_distances(player: Player, network: Network) -> Tensor:
    mean = network.mean(player.rows)
    total = torch.zeros(len(player.rows), dtype=torch.float64, device=mean.device)
    for block in player.blocks:
        total += (player.rows[:, block] - mean[block]).square_().sum(1)
    return total


def _inconsistency(accumulators: Tensor, exponent: float) -> float:
    """ζ²: the largest squared relative gap between a node's stepsize and that of the mean."""
    if not accumulators.any():
        return 0.0
    return ((accumulators / accumulators.mean()).pow(-exponent) - 1).square().max().item()


def _check_health(nodes: dict[str, Tensor], engine: Engine) -> None:
    failed = nodes["failed_at"]
    if failed.any():
        step = failed[failed > 0].min()
        first = (failed == step).nonzero().flatten().tolist()
        who = f"node {first[0]}" + (f" and {len(first) - 1} more" if len(first) > 1 else "")
        raise Diverged(
            f"the run diverged at step {int(step)}: from then on the gradient of {who} was not "
            f"finite for {MOST_BAD_STEPS} steps. Lower the stepsizes, or check the data"
        )
    if (nodes["consensus_x"] + nodes["consensus_y"]).isnan().any():
        raise Diverged(
            f"the run diverged at step {engine.workspace.counters['steps']}: the parameters are "
            "not finite. Lower the stepsizes"
        )
