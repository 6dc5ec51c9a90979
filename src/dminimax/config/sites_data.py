"""A job's data, with the channels by which its sites agree on it."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dminimax.comm.group import Group
from dminimax.comm.joining import is_one_host
from dminimax.config.recipe import Recipe
from dminimax.data.agreement import Agreement, Channels
from dminimax.data.census import MEMBERS_FACTS
from dminimax.data.distribution import Distribution
from dminimax.data.partitions import Local
from dminimax.data.shards import Shards
from dminimax.errors import DminimaxError
from dminimax.privacy.budget import Budget
from dminimax.reporting.run_folder import RunFolder, read_run
from dminimax.runs.checkpoints import has_checkpoint
from dminimax.runs.lock import has_begun, refuse_existing_run
from dminimax.runs.model_files import encoding_of

_MOST_NEWCOMERS = 100


def node_groups(config: Mapping[str, Any]) -> int:
    """Under `problem.groups=nodes`. With keys, y has places for the sites that may be added."""
    if config["problem"].get("groups") != "nodes":
        return 0
    return config["nodes"] + (0 if config.get("key") is None else _MOST_NEWCOMERS)


def is_apart(recipe: Recipe) -> bool:
    """Whether some of the data is out of this host's reach."""
    return isinstance(recipe.partition, Local) and (recipe.roster is not None or not is_one_host())


def load_shards(recipe: Recipe, group: Group, hosted: range, budget: Budget | None) -> Shards:
    """A collective."""
    processes, census, out = group.processes, group.census, Path(recipe.config["out"])
    has_own_disk = recipe.roster is not None
    with processes.sharing_errors():
        run = read_run(out) if recipe.config["resume"] == "auto" and has_begun(out) else None
        is_settled = budget or (has_own_disk and is_apart(recipe))
        earlier = agreement_of(run) if run and is_settled else None
    channels = Channels(
        gather=processes.gather,
        across=census.gather,
        total=lambda values: census.sum(torch.from_numpy(values)).numpy(),
        settle=partial(census.settle, "data"),
        is_apart=is_apart(recipe),
        has_own_disk=has_own_disk,
        earlier=next(filter(None, processes.gather(earlier)), None),
        min_rows=recipe.privacy.min_rows,
        noise=budget,
    )
    shards = _read(recipe, hosted, channels)
    with processes.sharing_errors():
        if run and isinstance(recipe.partition, Local):
            _require_same_counts(run, shards, recipe.settings.validation)
    return shards


def check_own_files(recipe: Recipe, hosted: range) -> Shards:
    """For a dry run, in which nothing leaves the process."""
    channels = Channels(
        is_apart=is_apart(recipe),
        has_own_disk=recipe.roster is not None,
        min_rows=recipe.privacy.min_rows,
    )
    return _read(recipe, hosted, channels)


def agreement_of(run: RunFolder) -> Agreement | None:
    facts, encoding = (run.manifest.get("data") or {}).get("facts"), encoding_of(run)
    if not facts or encoding is None:
        return None
    with run.reading("run.json", "its data"):
        everybody = {key: facts.get(key) for key in MEMBERS_FACTS}
        everybody["training_rows"] = facts.get("training_rows") or sum(facts["class_counts"])
    return {"encoding": encoding.plain(), "everybody": everybody}


def open_budget(recipe: Recipe, group: Group) -> Budget | None:
    """A collective."""
    out, options = Path(recipe.config["out"]), recipe.privacy
    if options.epsilon is None:
        return None
    with group.processes.sharing_errors():
        if recipe.config["resume"] == "never":
            refuse_existing_run(out)
        budget = Budget(out / "privacy", group.hosted, options.epsilon, options.delta)
        if budget.is_new and has_checkpoint(out):
            raise DminimaxError(
                f"cannot resume {out}: it has no record of the ε that it has spent. It began "
                "without privacy.epsilon, or has lost its folder privacy"
            )
    return budget


def plan_steps(budget: Budget, group: Group, rate: float, steps: int) -> None:
    """A collective. All sites add noise of one size, since each relies on the others'."""

    def work() -> dict[str, float]:
        spent = group.census.gather(group.processes.gather((budget.census, budget.steps)))
        budget.catch_up([each for site in spent for each in site])
        return group.processes.gather(group.processes.rank or budget.planned(rate, steps))[0]

    saved = next(filter(None, group.processes.gather(budget.plan)), None)
    budget.plan = group.census.settle("noise", lambda: saved or work())
    budget.catch_up(group.processes.gather((budget.census, budget.steps)))


def _read(recipe: Recipe, hosted: range, channels: Channels) -> Shards:
    distribution = Distribution(
        nodes=recipe.graph.size,
        hosted=hosted,
        seed=recipe.settings.seed,
        weighting=recipe.settings.weighting,
        validation=recipe.settings.validation,
        known=recipe.known,
        node_groups=node_groups(recipe.config),
        is_stratified=recipe.privacy.epsilon is None,
        channels=channels,
    )
    assert recipe.source is not None
    source = recipe.source
    return distribution.of(source.target, source.arguments(), recipe.partition, recipe.loaded)


def _require_same_counts(run: RunFolder, shards: Shards, validation: float | None) -> None:
    with run.reading("run.json", "label_counts"):
        saved = dict(enumerate(run.manifest["label_counts"]))
        changed = [
            node
            for node, own in shards.counts.items()
            if saved.get(node) and not np.array_equal(saved[node], own["labels"])
        ]
    if changed:
        cause = f"the data of node {changed[0]}"
        if run.config.get("validation") != validation:
            cause = "validation, which fine_tune and best may set,"
        raise DminimaxError(f"cannot resume {run.folder}: {cause} has changed")
