"""From a plain config to the objects of a job. All checks on the input happen here."""

import dataclasses
import inspect
import json
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from dminimax.cli.components import Component
from dminimax.data import Shards, distribute
from dminimax.errors import DminimaxError, OptionError, check_count, suggest
from dminimax.graphs import Graph, with_link_loss
from dminimax.methods import Method
from dminimax.network.network import check_gossip, local_device
from dminimax.network.placement import Placement
from dminimax.network.processes import Processes
from dminimax.problem import Problem
from dminimax.randomness import seed_globals
from dminimax.sets import Projection
from dminimax.training.job import Job, Settings

LONE_PROCESS_NODES = 4
_DATA_FACTS = ("shape", "classes", "class_counts", "group_counts", "bounded")
_FACTS = ("node", "nodes", "seed", *_DATA_FACTS)
_SAME_ON_RESUME = ("seed", "batch_size", "dtype", "autocast", "weighting")


def assemble(
    config: dict[str, Any], overrides: list[str], processes: Processes, *, sample: bool = False
) -> Job:
    """A collective. With `sample`, only the first hosted node's problem is built."""
    config = dict(config)
    with processes.together():
        settings = Settings(**{f.name: config[f.name] for f in dataclasses.fields(Settings)})
        torch.set_default_dtype(getattr(torch, settings.dtype))
        device = _device(config["device"])
        graph = build_graph(config)
        Placement(graph.size, config["procs"])
        hosted = Placement(graph.size, processes.count).hosted(processes.rank)
        method = _method(config)
        _check_gossip(config["network"], method)
        problem = _problem_component(config["problem"])
        load = _data_loader(config, problem, overrides)
    _require_agreement(config, processes)
    shards = load and load(
        nodes=graph.size, hosted=hosted, seed=settings.seed, gather=processes.gather
    )
    with processes.together():
        facts = {"nodes": graph.size, "seed": settings.seed, **_data_facts(shards)}
        problems = {
            node: _problem(problem, node, facts).to(device)
            for node in hosted[: 1 if sample else None]
        }
        project_y = _projection(config, problems[hosted[0]])
    config["problem"] = problem.resolved(*_FACTS)
    return Job(
        settings=settings,
        graph=graph,
        gossip=config["network"],
        method=method,
        project_y=project_y,
        problems=problems,
        shards=shards,
        device=device,
        out=Path(config["out"]),
        resume=config["resume"] == "auto",
        config=config,
        overrides=overrides,
        identity=_identity(config, graph, shards),
    )


def build_graph(config: dict[str, Any]) -> Graph:
    """Also settles `config["nodes"]`."""
    component = Component("graph", config["graph"])
    link_loss = component.options.pop("link_loss", 0.0)
    if config["nodes"] is not None:
        check_count("nodes", config["nodes"], at_most=1_000_000)
    graph = _expect(Graph, component, component(seed=config["seed"]))
    procs = config["procs"] or 1
    nodes = config["nodes"] or graph.n or (procs if procs > 1 else LONE_PROCESS_NODES)
    with component.blamed():
        graph = with_link_loss(graph.sized(nodes), link_loss, seed=config["seed"])
    config.update(nodes=nodes, graph=component.resolved("n", "seed") | {"link_loss": link_loss})
    return graph


def _device(name: object) -> torch.device:
    if name not in ("auto", "cpu", "cuda"):
        raise OptionError(f"device cannot be {name!r}; {suggest(name, ['auto', 'cpu', 'cuda'])}")
    device = torch.device("cpu") if name == "cpu" else local_device()
    if device.type == "cuda":
        torch.cuda.set_device(device)
        torch.backends.cudnn.deterministic = True  # or a resumed run would not repeat
    elif name == "cuda":
        raise OptionError("device is cuda, but torch finds no GPU on this host")
    return device


def _method(config: dict[str, Any]) -> Method:
    """Stepsizes that the user leaves open come from the problem's table."""
    component = Component("method", config["method"])
    method = _expect(Method, component, component())
    table, parts = config.pop("stepsizes") or {}, method.describe()
    rates = table.get(method.name) or table.get(parts["rule"]) or ()
    for key, rate in zip(("lr_x", "lr_y"), rates, strict=False):
        if component.asks_for(key):
            component.options.setdefault(key, rate)
    config["method"] = component.resolved()
    return component()


def _check_gossip(options: dict[str, Any], method: Method) -> None:
    try:
        check_gossip(**options)
    except OptionError as error:
        raise DminimaxError(f"network.{error}") from error
    method.check_network(overlap=options["overlap"])


def _problem_component(config: object) -> Component:
    component = Component("problem", config)
    if not (inspect.isclass(component.target) and issubclass(component.target, Problem)):
        raise DminimaxError(f"problem._target_: {component.name} is not a dminimax.Problem class")
    if component.target.loss is Problem.loss:
        raise DminimaxError(f"problem._target_: {component.name} has no loss method")
    if given := [key for key in component.options if key in ("node", "nodes")]:
        raise DminimaxError(f"problem.{given[0]} is set by the trainer; use the key nodes")
    component.arguments(**dict.fromkeys(_FACTS))
    return component


def _data_loader(config: dict[str, Any], problem: Component, overrides: list[str]) -> Any:
    """`distribute` with the source and the partition filled in, or None without data."""
    source, partition = (
        Component("data", config["data"]),
        Component("partition", config["partition"]),
    )
    if problem.target.noise is not Problem.noise and source.target:
        if chosen := [word for word in overrides if word.startswith(("data=", "data."))]:
            raise DminimaxError(f"{problem.name} takes no data, so {chosen[0]} cannot apply")
        source = Component("data", {})
    config.update(data=source.resolved(), partition=partition.resolved())
    if source.target:
        return partial(distribute, source.target, source.arguments(), partition())
    if any(map(problem.asks_for, _DATA_FACTS)):
        raise DminimaxError(f"{problem.name} needs data, so data cannot be none")
    return None


def _data_facts(shards: Shards | None) -> dict[str, Any]:
    if shards is None:
        return {}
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


def _projection(config: dict[str, Any], problem: Problem) -> Projection | None:
    component = Component("project_y", config["project_y"])
    if "_target_" not in config["project_y"]:  # the problem's own set, with any options changed
        own: Any = inspect.getattr_static(problem, "project_y")
        if not dataclasses.is_dataclass(own):
            if component.options:
                raise DminimaxError(
                    f"project_y.{next(iter(component.options))} needs a set: this problem has "
                    "none with options, so add one, as in project_y=ball"
                )
            config["project_y"] = {"_target_": None}
            return problem.project_y
        name = f"{type(own).__module__}.{type(own).__name__}"
        settings = {"_target_": name, **dataclasses.asdict(own), **component.options}  # type: ignore[arg-type]
        component = Component("project_y", settings)
    if component.target is None and component.options:
        raise DminimaxError(f"project_y=none has no option {next(iter(component.options))}")
    config["project_y"] = component.resolved()
    if inspect.isclass(component.target):
        return component()
    return component.target and partial(component.target, **component.options)


def _expect(kind: type, component: Component, value: Any) -> Any:
    if not isinstance(value, kind):
        raise DminimaxError(
            f"{component.group}._target_: {component.name} must return a {kind.__name__}"
        )
    return value


def _require_agreement(config: dict[str, Any], processes: Processes) -> None:
    """Paths and devices may differ between hosts. The data itself is compared when it is loaded."""
    own_to_host = ("data.", "graph.", "device", "out", "wandb.", "loader_workers")
    facts = {key: value for key, value in _flat(config).items() if not key.startswith(own_to_host)}
    processes.require_agreement(facts)


def _identity(config: dict[str, Any], graph: Graph, shards: Shards | None) -> dict[str, Any]:
    compared = ("nodes", "problem", "method", "project_y", "partition", "network", *_SAME_ON_RESUME)
    identity = _flat({key: config[key] for key in compared}) | {
        "graph": graph.name,
        "the fingerprint of graph's weights": graph.fingerprint,
        "data._target_": config["data"]["_target_"],
        "the fingerprint of data": shards and shards.fingerprint,
    }
    return json.loads(json.dumps(identity))  # as it will be read back


def _flat(config: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat = {}
    for key, value in config.items():
        flat |= (
            _flat(value, f"{prefix}{key}.")
            if isinstance(value, dict)
            else {f"{prefix}{key}": value}
        )
    return flat
