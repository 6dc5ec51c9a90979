"""A run's problem, built anew from its folder, with its trained weights."""

from typing import Any

import torch

from dminimax.cli.overrides import for_hydra
from dminimax.config.assembly import build_problem
from dminimax.config.composition import compose
from dminimax.config.inheritance import with_saved_values
from dminimax.config.keys import key_of
from dminimax.config.recipe import problem_component
from dminimax.errors import DminimaxError
from dminimax.problem import Problem
from dminimax.reporting.run_folder import RunFolder

_USED_KEYS = ("problem", "data", "partition", "device", "batch_size")
_INHERITED = (*_USED_KEYS, "nodes", "seed", "dtype", "weighting", "validation")


def config_of(run: RunFolder, overrides: list[str], *, needs_data: bool) -> dict[str, Any]:
    """The run's own, under the user's overrides. It also sets torch's default dtype."""
    for word in overrides:
        if key_of(word).lstrip("~").partition(".")[0] not in _USED_KEYS:
            raise DminimaxError(
                f"{key_of(word)} has no effect on a trained model; the keys that have are "
                f"{', '.join(_USED_KEYS)} and their options"
            )
    config = compose([*map(for_hydra, overrides)]) | {"out": str(run.folder)}
    unused = ("device",) if needs_data else ("device", "data", "partition")
    saved = {k: v for k, v in run.config.items() if k in _INHERITED and k not in unused}
    config, _ = with_saved_values(config, overrides, saved, run.overrides())
    torch.set_default_dtype(torch.float64 if config["dtype"] == "float64" else torch.float32)
    return config


def untrained(config: dict[str, Any], facts: dict[str, Any]) -> Problem:
    placement = {"nodes": config["nodes"], "seed": config["seed"]}
    return build_problem(problem_component(config["problem"]), 0, placement | facts)


def saved_facts(run: RunFolder) -> dict[str, Any]:
    """What the problem's constructor was told of the data. An older run did not record it."""
    facts = dict((run.manifest.get("data") or {}).get("facts", {}))
    return facts | {"shape": tuple(facts["shape"])} if facts else {}
