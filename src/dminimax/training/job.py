"""Everything that the loop is given."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import torch
from pydantic import Field, model_validator
from typing_extensions import Self

from dminimax.comm.processes import Timeout
from dminimax.data.sampler import Workers
from dminimax.data.shards import Shards
from dminimax.encoding import Encoding
from dminimax.errors import OptionError
from dminimax.graphs import Graph
from dminimax.methods import Method
from dminimax.network import Network
from dminimax.privacy.budget import Budget
from dminimax.privacy.options import PrivacyOptions
from dminimax.problem import Problem
from dminimax.sets import Projection
from dminimax.settings.options import Count, Flag, Natural, Options, Positive

_MOST_LISTED_EDGES = 20_000
OF_TRAINING = re.compile(r"grad_(x_|phi_)?norm_sq|[xy]_mean")
"""The measures of a model that need no held-out samples."""


class Settings(Options):
    """The plain keys of conf/config.yaml, which has their defaults and meanings."""

    steps: Natural
    batch_size: Annotated[Count, Field(le=10_000_000)]
    procs_per_node: Count
    seed: Natural
    dtype: Literal["float32", "float64"]
    autocast: Flag
    weighting: Literal["equal", "samples"]
    batch_nodes: Flag | None
    cuda_graph: Flag
    loader_workers: Workers
    timeout: Timeout
    log_every: Count
    eval_every: Natural
    gradient_samples: Natural
    checkpoint_every: Natural
    keep_checkpoints: Count
    accumulate: Annotated[Count, Field(le=100_000)]
    lr_schedule: Literal["constant", "cosine", "linear"]
    warmup: Natural
    validation: Annotated[Positive, Field(lt=1)] | None
    best: Any
    patience: Count | None
    ema: Annotated[Positive, Field(lt=1)] | None
    init_from: Any
    alone: Flag
    fine_tune: Count | None

    @model_validator(mode="after")
    def _check_effect(self) -> Self:
        if not isinstance(self.best, str | bool | None):
            raise OptionError(f"best must name a metric, not {self.best!r}")
        if self.patience is not None and not (self.best and self.eval_every):
            raise OptionError("patience has no effect without best, and an eval_every above 0")
        return self

    @property
    def chooses_on_held_out(self) -> bool:
        return bool(self.best) and not OF_TRAINING.fullmatch(str(self.best).rpartition(":")[2])

    def lr_factor(self, step: int) -> float:
        """For the step that follows this many."""
        if step < self.warmup:
            return (step + 1) / self.warmup
        done = (step - self.warmup) / max(1, self.steps - self.warmup)
        decays = {"cosine": (1 + math.cos(math.pi * done)) / 2, "linear": 1 - done}
        return decays.get(self.lr_schedule, 1.0)


@dataclass(frozen=True, kw_only=True)
class Job:
    title: str
    settings: Settings
    lr_share: float = 1.0
    graph: Graph
    network: Network
    name: str | None
    """Equal on the sites of one run, if there are sites."""
    method: Method
    projections: dict[str, Projection | None]
    """By player."""
    place: int
    """Of this process among its node's."""
    problems: dict[int, Problem]
    """By hosted node."""
    builder: Callable[[int, dict[str, Any]], Problem]
    """Builds a node's problem, with these facts in place of all nodes'."""
    follows_members: bool
    """Whether the problem depends on who the members are."""
    privacy: PrivacyOptions
    budget: Budget | None
    is_apart: bool
    """Whether other hosts have data of their own, so that only totals may pass between them."""
    shards: Shards | None
    encoding: Encoding | None
    published: dict[str, float]
    """The norms of x's weights that need no saving."""
    device: torch.device
    out: Path
    resume: bool
    config: dict[str, Any]
    overrides: list[str]
    identity: dict[str, Any]
    """What a resumed run must share with the one it continues."""

    @property
    def first(self) -> Problem:
        return next(iter(self.problems.values()))

    @property
    def scores_alone(self) -> bool:
        """Whether its metrics are of this site's rows, as no noise would hide their totals."""
        return self.budget is not None and self.is_apart

    def weight(self, node: int, members: int, facts: dict[str, Any]) -> float:
        """The factor on this node's loss, which averages to 1 over so many members."""
        if self.shards is None or self.settings.weighting == "equal":
            return 1.0
        return len(self.shards.train[node]) * members / sum(facts["class_counts"])

    def manifest(self) -> dict[str, Any]:
        """What run.json says of the job."""
        graph, shards, encoding = self.graph, self.shards, self.encoding
        return {
            "overrides": self.overrides,
            "identity": self.identity,
            "network": self.name,
            "graph": {
                "name": graph.name,
                "nodes": graph.size,
                "labels": graph.labels,
                "rho": graph.rho,
                "edges": graph.edges() if graph.most_edges <= _MOST_LISTED_EDGES else None,
            },
            "class_names": encoding and encoding.class_names,
            "label_counts": shards and shards.label_counts,
            "standardisation": encoding and encoding.standardisation,
            "encoding": encoding and encoding.plain(),
            "data": shards
            and {
                "facts": shards.facts,
                "site_names": shards.site_names,
            },
        }
