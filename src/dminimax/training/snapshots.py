"""What goes into a checkpoint and into model.pt, and how a checkpoint comes back."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from dminimax.errors import DminimaxError
from dminimax.optim.minimax import Minimax
from dminimax.problem import Problem
from dminimax.runs.lock import check_same_run
from dminimax.training.nodes import Nodes


def capture(nodes: Nodes, optimizer: Minimax) -> dict[str, Any]:
    """Samples and randomness are functions of the number of draws, so that count is their state."""
    return {
        "identity": nodes.job.identity,
        "draws": nodes.draws,
        "optimizer": optimizer.state_dict(),
        "problems": {node: _own_state(problem) for node, problem in nodes.problems.items()},
    }


def restore(parts: Sequence[Mapping[str, Any]], nodes: Nodes, optimizer: Minimax) -> None:
    """`parts` are the files that hold the hosted nodes, from any number of processes."""
    job, first = nodes.job, parts[0]
    for part in parts:
        check_same_run(part["identity"], job.identity, job.out)
    if first["step"] > job.settings.steps:
        raise DminimaxError(
            f"steps is {job.settings.steps}, but {job.out} has already reached {first['step']}"
        )
    saved = {node: state for part in parts for node, state in part["optimizer"]["nodes"].items()}
    try:
        optimizer.load_state_dict({**first["optimizer"], "nodes": saved})
    except DminimaxError as error:
        raise DminimaxError(f"cannot resume {job.out}: {error}") from error
    own_states = {node: state for part in parts for node, state in part["problems"].items()}
    for node, problem in nodes.problems.items():
        problem.load_state_dict(own_states[node], strict=False)
    nodes.draws = first["draws"]


def plain_players(problem: Problem) -> dict[str, dict[str, Tensor]]:
    return {name: _plain(getattr(problem, name, None)) for name in "xy"}


def _plain(player: nn.Module | Tensor | None) -> dict[str, Tensor]:
    if player is None:
        return {}
    state = {"value": player} if isinstance(player, Tensor) else player.state_dict()
    return _copied(state)


def _own_state(problem: Problem) -> dict[str, Any]:
    """What the problem keeps beside its players."""
    state = problem.state_dict()
    return _copied({key: state[key] for key in state if key.partition(".")[0] not in ("x", "y")})


def _copied(state: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: value.detach().to("cpu", copy=True) if isinstance(value, Tensor) else value
        for key, value in state.items()
    }
