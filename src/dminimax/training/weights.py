"""The players' weights alone, as model.pt holds them and as `init_from` reads them."""

import zlib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from dminimax.errors import DminimaxError, OptionError, first_line
from dminimax.optim.parameters import checksum
from dminimax.problem import Problem
from dminimax.reporting.run_folder import read_run
from dminimax.runs.lock import has_begun
from dminimax.runs.storage import deserialize, read_whole

Players = dict[str, dict[str, Tensor]]
"""{"x": state_dict, "y": state_dict}. A bare parameter has the one key "value"."""
BEST_FILE, LAST_FILE = "best.pt", "model.pt"


def plain_players(problem: Problem, without: Collection[str] = ()) -> Players:
    """Copies on the CPU. `without` has names such as "x.weight"."""
    return {
        name: copied(
            {k: v for k, v in _state(problem, name).items() if f"{name}.{k}" not in without}
        )
        for name in "xy"
    }


def trained_players(problem: Problem) -> Players:
    """Without the frozen parameters, if the problem promises that they never change."""
    parameters = problem.named_parameters(remove_duplicate=False)
    fixed = {name for name, each in parameters if problem.shares_frozen and not each.requires_grad}
    return plain_players(problem, without=fixed)


def copied(state: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: value.detach().to("cpu", copy=True) if isinstance(value, Tensor) else value
        for key, value in state.items()
    }


def model_file(run: Path, which: str | None = None) -> Path:
    """`which` is "best" or "last". By default it is the best, if the run kept one."""
    is_best = which == "best" or (which is None and (run / BEST_FILE).exists())
    file = run / (BEST_FILE if is_best else LAST_FILE)
    if not file.is_file():
        cause = "it ran without best" if is_best else "it is no run, or has no checkpoint yet"
        raise DminimaxError(f"{run} has no {file.name}: {cause}")
    return file


def read_players(file: Path) -> Players:
    """A file with one state dict holds x."""
    if file.suffix != ".safetensors":
        return _as_players(deserialize(read_whole(file), file), file)
    from safetensors import SafetensorError
    from safetensors.torch import load

    try:
        return {"x": load(read_whole(file))}
    except SafetensorError as error:
        raise DminimaxError(f"{file} is damaged: {first_line(error)}") from error


def start_from(source: object, problem: Problem, features: list[str] | None) -> str:
    """For `init_from`: a run, a file, or a state dict itself. `features` are a table's.

    Returns a checksum of the weights.
    """
    if not isinstance(source, str | Path | Mapping):
        raise OptionError(f"init_from must name a run or a file of weights, not {source!r}")
    try:
        if isinstance(source, Mapping):
            load_players(problem, players := _as_players(source, "the dict"), "the dict")
        else:
            path = Path(source).expanduser()
            file = model_file(path) if path.is_dir() else path
            load_players(problem, players := read_players(file), file)
            _check_features(file.parent, features)
    except DminimaxError as error:
        raise OptionError(f"init_from: {error}") from error
    values = [value for name in "xy" for _, value in sorted((players.get(name) or {}).items())]
    return f"{zlib.crc32(repr([checksum(v) for v in values if torch.is_tensor(v)]).encode()):08x}"


@torch.no_grad()
def load_players(problem: Problem, players: Players, origin: object) -> None:
    """All must fit. Only a lone number, such as `auc` keeps beside its model, may be absent."""
    for name in filter(players.get, "xy"):
        ours, theirs = _state(problem, name), players[name]
        advice = "; to take x alone, export it first" * (name == "y")
        for key in [*ours, *theirs]:
            shapes = [_shape(state[key]) if key in state else None for state in (theirs, ours)]
            if shapes[0] != shapes[1] and shapes != [None, []]:
                saved, own = ("nothing" if each is None else f"the shape {each}" for each in shapes)
                raise DminimaxError(
                    f"for {name}'s {key}, {origin} has {saved} but the model has {own}{advice}"
                )
        player = getattr(problem, name)
        if isinstance(player, Tensor):
            player.copy_(theirs["value"])
        else:
            player.load_state_dict(theirs, strict=False)


def _check_features(folder: Path, ours: list[str] | None) -> None:
    """The same columns in another order would fit, and mean something else."""
    table = read_run(folder).manifest.get("standardisation") if has_begun(folder) else None
    for theirs, own in zip(table["features"] if table else (), ours or (), strict=False):
        if theirs.casefold() != own.casefold():
            raise DminimaxError(
                f"{folder} has the feature {theirs!r} where this run has {own!r}; give the table "
                "the same columns, in the same order"
            )


def _as_players(loaded: Any, origin: object) -> Players:
    if isinstance(loaded, Mapping) and isinstance(loaded.get("x"), Mapping):
        return dict(loaded)
    if not isinstance(loaded, Mapping) or not any(isinstance(v, Tensor) for v in loaded.values()):
        raise DminimaxError(f"{origin} holds no state dict")
    return {"x": dict(loaded)}


def _state(problem: Problem, name: str) -> Mapping[str, Any]:
    player: nn.Module | Tensor | None = getattr(problem, name, None)
    if player is None:
        return {}
    return {"value": player} if isinstance(player, Tensor) else player.state_dict()


def _shape(value: Any) -> list[int]:
    return list(getattr(value, "shape", ()))
