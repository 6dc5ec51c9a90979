"""Which process hosts which nodes."""

from dataclasses import dataclass

import numpy as np

from dminimax.errors import DminimaxError


@dataclass(frozen=True)
class Placement:
    """Consecutive nodes go to consecutive ranks, as evenly as they divide."""

    nodes: int
    procs: int
    procs_per_node: int = 1
    site: int | None = None  # among peers, the one node that all the processes make up

    def __post_init__(self) -> None:
        if self.site is not None:
            if self.procs != self.procs_per_node:
                raise DminimaxError(
                    f"with peers, a site is one node, so its {self.procs} process(es) need "
                    f"procs_per_node={self.procs}"
                )
            return
        if self.procs_per_node > 1 and self.procs != self.nodes * self.procs_per_node:
            raise DminimaxError(
                f"{self.nodes} nodes with procs_per_node={self.procs_per_node} take "
                f"{self.nodes * self.procs_per_node} processes, but procs is {self.procs}"
            )
        if self.procs > self.nodes * self.procs_per_node:
            raise DminimaxError(
                f"more processes ({self.procs}) than nodes ({self.nodes}): each process needs at "
                "least one node, unless procs_per_node is set"
            )

    def hosted(self, rank: int) -> range:
        if self.site is not None:
            return range(self.site, self.site + 1)
        teams, team = self.procs // self.procs_per_node, rank // self.procs_per_node
        return range(team * self.nodes // teams, (team + 1) * self.nodes // teams)

    @property
    def is_one_to_a_process(self) -> bool:
        return self.site is not None or self.nodes <= self.procs

    def team(self, rank: int) -> range:
        """The ranks that share this one's node."""
        first = rank - rank % self.procs_per_node
        return range(first, first + self.procs_per_node)

    def counterparts(self, nodes: np.ndarray, rank: int) -> np.ndarray:
        """The ranks through which this one reaches these nodes."""
        teams = ((nodes + 1) * (self.procs // self.procs_per_node) - 1) // self.nodes
        return teams * self.procs_per_node + rank % self.procs_per_node

    def name(self, rank: int) -> str:
        hosted = self.hosted(rank)
        if self.procs_per_node > 1:
            return f"process {rank % self.procs_per_node} of node {hosted[0]}"
        return f"node {hosted[0]}" if len(hosted) == 1 else f"nodes {hosted[0]} to {hosted[-1]}"
