"""Which process hosts which nodes."""

from dataclasses import dataclass

import numpy as np

from dminimax.errors import DminimaxError


@dataclass(frozen=True)
class Placement:
    """Consecutive nodes go to consecutive ranks, as evenly as they divide."""

    nodes: int
    procs: int

    def __post_init__(self) -> None:
        if self.procs > self.nodes:
            raise DminimaxError(
                f"more processes ({self.procs}) than nodes ({self.nodes}): "
                "each process needs at least one node"
            )

    def hosted(self, rank: int) -> range:
        return range(rank * self.nodes // self.procs, (rank + 1) * self.nodes // self.procs)

    def owners(self, nodes: np.ndarray) -> np.ndarray:
        return ((nodes + 1) * self.procs - 1) // self.nodes

    def name(self, rank: int) -> str:
        hosted = self.hosted(rank)
        return f"node {hosted[0]}" if len(hosted) == 1 else f"nodes {hosted[0]} to {hosted[-1]}"
