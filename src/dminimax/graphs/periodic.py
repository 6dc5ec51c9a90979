"""Graphs that repeat a cycle of matrices. A static graph is a cycle of one."""

import hashlib
from collections.abc import Iterable
from functools import cached_property

import numpy as np

from dminimax.graphs.connectivity import check_mixes
from dminimax.graphs.graph import Graph
from dminimax.graphs.links import LinkWeights, distinct_pairs
from dminimax.graphs.spectrum import cycle_rho

# Fingerprints round weights to this, so the last bits of a balancing do not count.
_WEIGHT_RESOLUTION = 2.0**-36


class PeriodicGraph(Graph):
    """Takes doubly stochastic rounds, and checks that together they bring all nodes to agree."""

    def __init__(self, name: str, n: int, cycle: Iterable[LinkWeights]) -> None:
        super().__init__(name, int(n))
        self._cycle = tuple(cycle)
        check_mixes(self.size, self._cycle)
        self.period = self.span = len(self._cycle)
        self.max_in_degree = max(_most_repeats(links.receivers) for links in self._cycle)
        self.max_out_degree = max(_most_repeats(links.senders) for links in self._cycle)

    def links(self, round: int) -> LinkWeights:
        return self._cycle[round % len(self._cycle)]

    def edges(self) -> list[list[int]]:
        senders = np.concatenate([links.senders for links in self._cycle])
        receivers = np.concatenate([links.receivers for links in self._cycle])
        return np.column_stack(distinct_pairs(senders, receivers)).tolist()

    @cached_property
    def rho(self) -> float:
        return cycle_rho(self.size, self._cycle)

    @cached_property
    def fingerprint(self) -> str:
        cycle = [_digest(links) for links in self._cycle]
        shortest = next(k for k in range(1, len(cycle) + 1) if cycle[k:] + cycle[:k] == cycle)
        rounds = "/".join(cycle[:shortest])
        return hashlib.sha256(f"{self.size}/{rounds}".encode()).hexdigest()[:32]


def _most_repeats(nodes: np.ndarray) -> int:
    return int(np.bincount(nodes, minlength=1).max())


def _digest(links: LinkWeights) -> str:
    table = np.stack([links.receivers, links.senders, np.rint(links.weights / _WEIGHT_RESOLUTION)])
    return hashlib.sha256(table.astype("<i8").tobytes()).hexdigest()
