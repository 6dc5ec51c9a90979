"""The players' weights alone, on their way between a problem and a saved model."""

import itertools
import math
import zlib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from dminimax.encoding import Encoding
from dminimax.errors import DminimaxError, OptionError
from dminimax.optim.parameters import checksum
from dminimax.problem import Problem
from dminimax.problems import LanguageModel
from dminimax.problems.supervised import Supervised
from dminimax.runs.model_files import Players, SavedModel, as_model, model_file, read_model

UNUSED_HEAD = ".original_module."  # peft keeps it beside the copy that trains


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


def published_norms(problem: Problem, start: SavedModel | None) -> dict[str, float]:
    """Of x's frozen weights that its name gives, and that `start` is not about to change."""
    if not (isinstance(problem, Supervised | LanguageModel) and problem.network.is_published):
        return {}
    given = start.players["x"] if start else {}
    return {
        name: norm_of(own)
        for name, own in problem.x.named_parameters(remove_duplicate=False)
        if problem.shares_frozen and not own.requires_grad and UNUSED_HEAD not in name
        if name not in given or torch.equal(given[name].to(own), own)
    }


def norm_of(parameter: Tensor) -> float:
    return torch.linalg.vector_norm(parameter.detach().double()).item()


def copied(state: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: value.detach().to("cpu", copy=True) if isinstance(value, Tensor) else value
        for key, value in state.items()
    }


def completed(encoding: Encoding, problem: Problem) -> Encoding:
    """With what the problem says of its outputs."""
    if not isinstance(problem, Supervised):
        return encoding
    mask = getattr(problem, "is_positive", None)
    positive = None if mask is None else [*itertools.compress(encoding.class_names, mask.tolist())]
    return encoding.updated(positive=positive, output=problem.output)


def read_start(source: object) -> SavedModel:
    """For `init_from`: a run, a file, or a state dict itself."""
    if not isinstance(source, str | Path | Mapping):
        raise OptionError(f"init_from must name a run or a file of weights, not {source!r}")
    try:
        if isinstance(source, Mapping):
            return as_model(source, "the dict")
        path = Path(source).expanduser()
        return read_model(model_file(path) if path.is_dir() else path)
    except DminimaxError as error:
        raise OptionError(f"init_from: {error}") from error


def start_from(start: SavedModel, problem: Problem, encoding: Encoding | None) -> str:
    """Returns a checksum of the weights."""
    try:
        load_model(problem, start, encoding)
    except DminimaxError as error:
        raise OptionError(f"init_from: {error}") from error
    values = [each for name in "xy" for _, each in sorted((start.players.get(name) or {}).items())]
    return f"{zlib.crc32(repr([checksum(v) for v in values if torch.is_tensor(v)]).encode()):08x}"


def load_model(problem: Problem, model: SavedModel, encoding: Encoding | None) -> None:
    """`encoding` is that of the problem's data."""
    theirs, ours, state = (
        model.encoding,
        encoding and completed(encoding, problem),
        _state(problem, "x"),
    )
    for name in model.published.keys() & state.keys():
        if not math.isclose(norm_of(state[name]), model.published[name], rel_tol=1e-6):
            raise DminimaxError(
                f"{model.origin} was trained on other pretrained weights than these: {name} differs"
            )
    new = []
    if ours and theirs and set(theirs.class_names) <= set(ours.class_names):  # the same task
        new = ours.class_names[len(theirs.class_names) :]
        if (
            ours.positive
            and theirs.positive
            and not set(theirs.positive) == set(ours.positive) - {*new}
        ):
            raise DminimaxError(
                f"{model.origin} takes {', '.join(theirs.positive)} for positive, and not "
                f"{', '.join(ours.positive)}; set problem.positive as it was"
            )
    try:
        kept = {name: state[name] for name in model.published.keys() & state.keys()}
        load_players(problem, model.players | {"x": kept | model.players["x"]}, model.origin)
    except DminimaxError as error:
        cause = f"{model.origin} knows no class {new[0]!r}: " if new else ""
        raise DminimaxError(f"{cause}{error}") from error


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
            player.load_state_dict(dict(theirs), strict=False)


def _state(problem: Problem, name: str) -> Mapping[str, Any]:
    player: nn.Module | Tensor | None = getattr(problem, name, None)
    if player is None:
        return {}
    return {"value": player} if isinstance(player, Tensor) else player.state_dict()


def _shape(value: Any) -> list[int]:
    return list(getattr(value, "shape", ()))
