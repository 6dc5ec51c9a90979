"""From a plain config to the objects of a job."""

import inspect
import json
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from dminimax import sets
from dminimax.cli.config.components import Component
from dminimax.cli.config.recipe import Recipe
from dminimax.cluster.processes import Processes
from dminimax.data.shards import Shards
from dminimax.errors import DminimaxError, OptionError
from dminimax.network.network import local_device
from dminimax.network.placement import Placement
from dminimax.problem import Problem
from dminimax.settings.randomness import seed_globals
from dminimax.training.job import Job

_SAME_ON_RESUME = ("seed", "batch_size", "dtype", "autocast", "weighting")


def assemble(
    config: dict[str, Any], overrides: list[str], processes: Processes, *, sample: bool = False
) -> Job:
    """A collective. With `sample`, only the first hosted node's problem is built."""
    with processes.sharing_errors():
        recipe = Recipe(config, overrides)
        config, settings, graph = recipe.config, recipe.settings, recipe.graph
        torch.set_default_dtype(getattr(torch, settings.dtype))
        device = _device(config["device"])
    _require_agreement(config, processes)
    hosted = Placement(graph.size, processes.count).hosted(processes.rank)
    facts = {"nodes": graph.size, "seed": settings.seed}
    shards = None
    if recipe.load_data is not None:
        shards = recipe.load_data(**facts, hosted=hosted, gather=processes.gather)
        facts |= _data_facts(shards)
    with processes.sharing_errors():
        problems = {
            node: _problem(recipe.problem, node, facts).to(device)
            for node in hosted[: 1 if sample else None]
        }
        projections = {name: _projection(config, problems[hosted[0]], name) for name in "xy"}
    return Job(
        settings=settings,
        graph=graph,
        gossip=config["network"],
        method=recipe.method,
        projections=projections,
        problems=problems,
        shards=shards,
        device=device,
        out=Path(config["out"]),
        resume=config["resume"] == "auto",
        config=config,
        overrides=overrides,
        identity=_identity(recipe, shards),
    )


def _device(name: str) -> torch.device:
    device = torch.device("cpu") if name == "cpu" else local_device()
    if device.type == "cuda":
        torch.cuda.set_device(device)
        torch.backends.cudnn.deterministic = True  # or a resumed run would not repeat
    elif name == "cuda":
        raise OptionError("device is cuda, but torch finds no GPU on this host")
    return device


def _data_facts(shards: Shards) -> dict[str, Any]:
    return {
        "shape": shards.shape,
        "classes": len(shards.class_names),
        "class_counts": [sum(column) for column in zip(*shards.label_counts, strict=True)],
        "group_counts": [sum(column) for column in zip(*shards.group_counts, strict=True)],
        "bounded": shards.bounded,
    }


def _problem(component: Component, node: int, facts: dict[str, Any]) -> Problem:
    seed_globals(facts["seed"], "model")
    problem: Problem = component(node=node, **facts)
    for name, allowed in (("x", ()), ("y", (type(None),))):
        if not isinstance(getattr(problem, name, None), (nn.Module, nn.Parameter, *allowed)):
            raise DminimaxError(f"{component.name} must set self.{name} to a module or a parameter")
    return problem.to(torch.get_default_dtype())


def _projection(config: dict[str, Any], problem: Problem, player: str) -> sets.Projection | None:
    key = f"project_{player}"
    component, own = Component(key, config[key]), getattr(problem, key)
    if inspect.ismethod(own) and not inspect.signature(own).parameters:
        own = own.__func__  # a function of the vector alone, which the class body took for a method
    is_own = "_target_" not in config[key]
    if is_own and type(own).__module__ == sets.__name__:  # so that its options can be changed
        described = {"_target_": f"{sets.__name__}.{type(own).__name__}", **vars(own)}
        component = Component(key, described | component.options)
    config[key] = component.resolved()
    if component.target is None:
        if component.options:
            raise DminimaxError(
                f"{key}.{next(iter(component.options))} needs a set that has this option, "
                f"as in {key}=ball {key}.radius=2"
            )
        return own if is_own else None
    if getattr(problem, player, None) is None:
        raise DminimaxError(f"{key} cannot apply: {type(problem).__name__} has no y")
    if inspect.isclass(component.target):
        return component()
    try:
        inspect.signature(component.target).bind("the vector", **component.options)
    except TypeError as error:
        raise DminimaxError(f"{key}: {component.name} cannot be called: {error}") from error
    except ValueError:
        pass  # built-in functions, such as torch.relu, have no signature to check
    return partial(component.target, **component.options)


def _require_agreement(config: dict[str, Any], processes: Processes) -> None:
    """Paths and devices may differ between hosts. The data itself is compared when it is loaded."""
    own_to_host = ("data.", "graph.", "device", "out", "wandb.", "loader_workers")
    facts = {key: value for key, value in _flat(config).items() if not key.startswith(own_to_host)}
    processes.require_agreement(facts)


def _identity(recipe: Recipe, shards: Shards | None) -> dict[str, Any]:
    config, graph = recipe.config, recipe.graph
    groups = ("problem", "method", "project_y", "project_x", "partition", "network")
    identity = _flat({key: config[key] for key in ("nodes", *groups, *_SAME_ON_RESUME)})
    for name in "xy":  # wherever they came from: a checkpoint would silently overrule them
        identity |= {f"{name}'s {k}": v for k, v in recipe.method.group_defaults(name).items()}
    identity |= {
        "graph": graph.name,
        "the fingerprint of graph's weights": graph.fingerprint,
        "data._target_": config["data"]["_target_"],
        "the fingerprint of data": shards and shards.fingerprint,
    }
    return json.loads(json.dumps(identity))  # as it will be read back


def _flat(config: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in config.items():
        flat |= (
            _flat(value, f"{prefix}{key}.")
            if isinstance(value, dict)
            else {f"{prefix}{key}": value}
        )
    return flat
