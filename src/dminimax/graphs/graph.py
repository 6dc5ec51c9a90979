"""What a network needs to know about a graph."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NoReturn

import torch

from dminimax.errors import DminimaxError, OptionError
from dminimax.graphs.links import MAX_DENSE_NODES, LinkWeights, dense_matrix


class Graph(ABC):
    """A doubly stochastic mixing matrix W for each round; W[i, j] is i's weight on j.

    Make one with the functions of `dminimax.graphs`, which check that it mixes.
    """

    period: int | None  # rounds until the matrices repeat: 1 if static, None if drawn for ever
    span: int  # the rounds that one ρ_W covers
    max_in_degree: int  # no node hears more neighbours than this in one round
    max_out_degree: int  # nor sends to more

    averages_gradients = False  # instead of gossiping, as `centralized` does
    loses_links = False
    labels: list[str] | None = None  # what the user's file calls each node, unless its number
    family: "Callable[[int], Graph] | None" = None  # makes a built-in graph at any size

    def __init__(self, name: str, n: int | None) -> None:
        self.name = name
        self.n = n

    def sized(self, n: int) -> "Graph":
        """This graph on n nodes. One that already has a size refuses any other."""
        if n != self.n:
            raise DminimaxError(f"the {self.name} graph has {self.n} nodes, but nodes is {n}")
        return self

    def resized(self, n: int) -> "Graph | None":
        """The same built-in family, with the same options, on n nodes.

        None for a user's own graph, and where the options cannot hold on n nodes.
        """
        try:
            return None if self.family is None else self.family(n)
        except OptionError:
            return None

    @property
    def size(self) -> int:
        """`n`, for code that cannot go on without it."""
        return self._refuse() if self.n is None else self.n

    @abstractmethod
    def links(self, round: int) -> LinkWeights:
        """The links of a round: a pure function of it, in arrays that must not be changed."""

    @abstractmethod
    def edges(self) -> list[list[int]]:
        """Every [sender, receiver] that any round may use, sorted."""

    @property
    @abstractmethod
    def rho(self) -> float:
        """ρ_W = ‖W − J‖₂², of the cycle's product; an estimate where `period` is None."""

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """Equal for graphs with the same matrices. Checkpoints store it: never change it."""

    @property
    def most_edges(self) -> int:
        """`edges()` has no more than this many."""
        return self.size * self.max_in_degree * (self.period or self.size)

    @property
    def spectral_gap(self) -> float:
        """1 − ‖W − J‖₂."""
        return 1 - math.sqrt(self.rho)

    def matrix(self, round: int = 0) -> torch.Tensor:
        """A round's W as a dense float64 tensor."""
        if self.size > MAX_DENSE_NODES:
            raise DminimaxError(
                f"a dense matrix is limited to {MAX_DENSE_NODES:,} nodes, "
                f"and this graph has {self.size:,}"
            )
        return torch.from_numpy(dense_matrix(self.size, self.links(round)))

    def __repr__(self) -> str:
        return f"Graph({self.name!r}, n={self.n})"

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise DminimaxError(f"the {self.name} graph has no size yet: give it n")


class UnsizedGraph(Graph):
    """A family of graphs that is waiting to be told its number of nodes."""

    family: Callable[[int], Graph]

    def sized(self, n: int) -> Graph:
        return self.family(n)

    links = edges = Graph._refuse
    period = span = rho = max_in_degree = max_out_degree = fingerprint = property(Graph._refuse)
