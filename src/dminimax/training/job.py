"""Everything that the loop is given."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from dminimax.data.shards import Shards
from dminimax.errors import check_choice, check_count, check_flag, check_number
from dminimax.graphs import Graph
from dminimax.methods import Method
from dminimax.network.processes import LONGEST_TIMEOUT
from dminimax.problem import Problem
from dminimax.sets import Projection


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The plain keys of conf/config.yaml, which has their defaults and meanings."""

    steps: int
    batch_size: int
    seed: int
    dtype: str
    autocast: bool
    weighting: str
    batch_nodes: bool | None
    loader_workers: int
    timeout: float
    log_every: int
    eval_every: int
    gradient_samples: int
    checkpoint_every: int
    keep_checkpoints: int

    def __post_init__(self) -> None:
        for name in ("batch_size", "log_every", "keep_checkpoints"):
            check_count(name, getattr(self, name))
        for name in ("steps", "seed", "eval_every", "gradient_samples", "checkpoint_every"):
            check_count(name, getattr(self, name), at_least=0)
        check_count("batch_size", self.batch_size, at_most=10_000_000)
        check_count("loader_workers", self.loader_workers, at_least=0, at_most=256)
        check_choice("dtype", self.dtype, ["float32", "float64"])
        check_choice("weighting", self.weighting, ["equal", "samples"])
        check_flag("autocast", self.autocast)
        check_number("timeout", self.timeout, above=0, below=LONGEST_TIMEOUT)
        if self.batch_nodes is not None:
            check_flag("batch_nodes", self.batch_nodes)


@dataclass(frozen=True, kw_only=True)
class Job:
    settings: Settings
    graph: Graph
    gossip: dict[str, Any]
    """Network's keyword options."""
    method: Method
    project_y: Projection | None
    problems: dict[int, Problem]
    """By hosted node."""
    shards: Shards | None
    device: torch.device
    out: Path
    resume: bool
    config: dict[str, Any]
    overrides: list[str]
    identity: dict[str, Any]
    """What a resumed run must share with the one it continues."""

    def weight(self, node: int) -> float:
        """The factor on this node's loss, which averages to 1 over the nodes."""
        if self.shards is None or self.settings.weighting == "equal":
            return 1.0
        return self.shards.sizes[node] * len(self.shards.sizes) / sum(self.shards.sizes)
