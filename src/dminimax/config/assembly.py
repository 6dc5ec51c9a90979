"""From a plain config to the objects of a job."""

import contextlib
import copy
import hashlib
import inspect
import itertools
import os
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from dminimax import sets
from dminimax.comm.processes import SETUP_SECONDS, Processes
from dminimax.config import sites_data
from dminimax.config.components import Component, Prebuilt, recorded
from dminimax.config.description import Description
from dminimax.config.failures import expected_failure
from dminimax.config.recipe import Recipe
from dminimax.data.census import MEMBERS_FACTS
from dminimax.data.shards import Shards
from dminimax.encoding import Encoding
from dminimax.errors import DminimaxError, OptionError
from dminimax.graphs import ring
from dminimax.network import Network, local_device
from dminimax.problem import Problem
from dminimax.problems import Fair
from dminimax.reporting.run_folder import read_run
from dminimax.runs.checkpoints import has_checkpoint
from dminimax.runs.lock import has_begun
from dminimax.runs.model_files import SavedModel, encoding_of
from dminimax.settings.randomness import seed_globals
from dminimax.training.job import Job
from dminimax.training.weights import completed, published_norms, read_start, start_from


def assemble(
    config: dict[str, Any], overrides: list[str], processes: Processes, *, sample: bool = False
) -> Job:
    """A collective. With `sample`, no node is contacted, and one node's problem is built."""
    known, start = _earlier_model(config, processes)
    with processes.sharing_errors():
        recipe = Recipe(config, overrides, known, asks=not sample)
        torch.set_default_dtype(getattr(torch, recipe.settings.dtype))
        device, description = choose_device(recipe.config["device"]), Description(recipe)
    processes.require_agreement(description.between_ranks())
    network = Network(ring(processes.count)) if sample else _connect(recipe)
    processes.keeps_errors = network.processes.keeps_errors = sites_data.is_apart(recipe)
    with contextlib.ExitStack() as on_failure, network.processes.allowing(SETUP_SECONDS):
        on_failure.callback(network.close)
        network.group.agree("settings", description.between_sites())
        is_launched = processes.count == recipe.placement.procs  # a dry run starts no workers
        hosted = range(recipe.graph.size)
        hosted = recipe.placement.hosted(processes.rank) if is_launched or recipe.roster else hosted
        job = _job(recipe, overrides, description, network, hosted, device, sample, start)
        network.group.agree("job", description.between_sites())
        on_failure.pop_all()
    return job


def _earlier_model(
    config: dict[str, Any], processes: Processes
) -> tuple[Encoding | None, SavedModel | None]:
    """A collective. The encoding of the run that is resumed, or else of `init_from`, whose
    weights rank 0 alone reads. With separate disks, only one host has either."""
    out, own, start = Path(config["out"]), None, None
    with processes.sharing_errors():
        if config["resume"] == "auto" and has_begun(out):
            own = encoding_of(read_run(out))
    if not any(found := processes.gather(own and own.plain())):
        with processes.sharing_errors():
            goes_on = config["resume"] == "auto" and has_checkpoint(out)
            if processes.rank == 0 and config["init_from"] is not None and not goes_on:
                own = (start := read_start(config["init_from"])).encoding
        found = processes.gather(own and own.updated(has_first_split=False).plain())
    return next((Encoding.read(each, out) for each in found if each), None), start


def _connect(recipe: Recipe) -> Network:
    config, settings = recipe.config, recipe.settings
    if recipe.roster and "OMP_NUM_THREADS" not in os.environ:
        # Threads that outnumber the cores spin for each other.
        torch.set_num_threads(max(1, torch.get_num_threads() // recipe.roster.sites_on_this_host))
    options = config["network"] | {"peers": recipe.roster, "masks": recipe.privacy.masks}
    return Network(
        recipe.graph, timeout=settings.timeout, procs_per_node=settings.procs_per_node, **options
    )


def _job(
    recipe: Recipe,
    overrides: list[str],
    description: Description,
    network: Network,
    hosted: range,
    device: torch.device,
    sample: bool,
    start: SavedModel | None,
) -> Job:
    config, settings, processes = recipe.config, recipe.settings, network.processes
    out, resumes = Path(config["out"]), config["resume"] == "auto"
    facts: dict[str, Any] = {"nodes": recipe.graph.size, "seed": settings.seed}
    name = shards = None
    if recipe.roster:
        terms = repr(sorted(description.between_sites().items())).encode()
        name = f"peers-{hashlib.sha256(terms).hexdigest()[:8]}"
        config["wandb"] = config["wandb"] | {"group": config["wandb"]["group"] or name}
    budget = None if sample else sites_data.open_budget(recipe, network.group)
    if recipe.source is not None:
        if sample:
            with processes.sharing_errors():
                shards = sites_data.check_own_files(recipe, hosted)
        else:
            shards = sites_data.load_shards(recipe, network.group, hosted, budget)
        rows = shards.everybody["training_rows"]
        shards = replace(shards, encoding=recipe.size_for(shards.encoding, rows))
        facts |= shards.facts | {"data_encoding": shards.encoding}
        settings = recipe.settings
        if budget is not None:
            rate = min(1.0, recipe.rows_a_step / rows)
            sites_data.plan_steps(budget, network.group, rate, settings.steps)

    def build_for(node: int, changes: dict[str, Any]) -> Problem:
        return build_problem(recipe.problem, node, facts | changes).to(device)

    with processes.sharing_errors():
        problems = _problems(recipe.problem, hosted[: 1 if sample else None], facts, device)
        first, checksum = problems[hosted[0]], None
        if shards and not (sample or recipe.groups_are_nodes or has_checkpoint(out)):
            _require_groups(shards, first)
        projections = {name: _projection(config, first, name) for name in "xy"}
        encoding = completed(shards.encoding, first) if shards else None
        if settings.init_from is not None and processes.rank == 0:  # the others take its values
            # A checkpoint lacks only what is frozen. Otherwise `init_from` may be long gone.
            if resumes and has_checkpoint(out) and all(p.requires_grad for p in first.parameters()):
                identity = read_run(out).manifest.get("identity", {})
                checksum = identity.get("the weights of init_from") or "those of a file"
            else:
                start = start or read_start(settings.init_from)
        published = published_norms(first, start) if processes.rank == 0 else {}
        checksum = start_from(start, first, encoding) if start else checksum
    description.complete(shards, processes.gather(checksum)[0])
    if failure := expected_failure(first, recipe.method):
        warnings.warn(failure, stacklevel=1)
    return Job(
        settings=settings,
        graph=recipe.graph,
        network=network,
        name=name,
        method=recipe.method,
        projections=projections,
        place=processes.rank % settings.procs_per_node,
        problems=problems,
        title=recipe.method.name,
        builder=build_for,
        follows_members=any(map(recipe.problem.asks_for, MEMBERS_FACTS)),
        privacy=recipe.privacy,
        budget=budget,
        is_apart=processes.keeps_errors,
        shards=shards,
        encoding=encoding,
        published=published,
        device=device,
        out=out,
        resume=resumes,
        config=recorded(config),
        overrides=overrides,
        identity=description.on_resume(),
    )


def _require_groups(shards: Shards, problem: Problem) -> None:
    """With all rows in one group, every gap would be 0 and the worst group would be the mean."""
    names = shards.encoding.group_names or []
    used = [*itertools.compress(names, shards.everybody["group_shares"])]
    if len(used) == 1 and (names[1:] or isinstance(problem, Fair)):
        raise DminimaxError(
            f"all training rows are in the group {used[0]!r}; check data.group and data.groups"
        )


def choose_device(name: str) -> torch.device:
    device = torch.device("cpu") if name == "cpu" else local_device()
    if device.type == "cuda":
        torch.cuda.set_device(device)
        torch.backends.cudnn.deterministic = True  # or a resumed run would not repeat
    elif name == "cuda":
        raise OptionError("device is cuda, but torch finds no GPU on this host")
    return device


def build_problem(component: Component, node: int, facts: dict[str, Any]) -> Problem:
    seed_globals(facts["seed"], "model")
    problem: Problem = component(node=node, **facts)
    for name, allowed in (("x", ()), ("y", (type(None),))):
        player = getattr(problem, name, None)
        if not isinstance(player, (nn.Module, nn.Parameter, *allowed)):
            raise DminimaxError(f"{component.name} must set self.{name} to a module or a parameter")
        if isinstance(player, nn.Module) and not any(each.training for each in player.modules()):
            player.train()  # as from_pretrained leaves a model. Mixed modes are meant
    if problem.shares_frozen and component.asks_for("node"):
        raise DminimaxError(f"{component.name} asks for node, so it cannot set shares_frozen")
    return problem.to(torch.get_default_dtype())


def _problems(
    component: Component, hosted: range, facts: dict[str, Any], device: torch.device
) -> dict[int, Problem]:
    first = build_problem(component, hosted[0], facts).to(device)
    frozen = {id(p): p for p in first.parameters() if not p.requires_grad}
    return {hosted[0]: first} | {
        node: copy.deepcopy(first, dict(frozen))
        if first.shares_frozen
        else build_problem(component, node, facts).to(device)
        for node in hosted[1:]
    }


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
    if inspect.isclass(component.target) or isinstance(component.target, Prebuilt):
        return component()
    try:
        inspect.signature(component.target).bind("the vector", **component.options)
    except TypeError as error:
        raise DminimaxError(f"{key}: {component.name} cannot be called: {error}") from error
    except ValueError:
        pass  # built-in functions, such as torch.relu, have no signature to check
    return partial(component.target, **component.options)
