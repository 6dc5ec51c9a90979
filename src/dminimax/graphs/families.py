"""The built-in graphs. Each works for every n from 1 up, and takes its size later if n is None."""

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Annotated

import numpy as np
from pydantic import Field

from dminimax.errors import OptionError
from dminimax.graphs.connectivity import components
from dminimax.graphs.drawn import RandomMatchings, uniform
from dminimax.graphs.graph import Graph, UnsizedGraph
from dminimax.graphs.links import MAX_NODES, check_link_count
from dminimax.graphs.periodic import PeriodicGraph
from dminimax.graphs.weights import circulant, metropolis
from dminimax.settings.options import (
    Count,
    Natural,
    Positive,
    checked,
)

Size = Annotated[Count, Field(le=MAX_NODES)]
_Probability = Annotated[Positive, Field(le=1)]
_RANDOM_GRAPH_DRAWS = 100


@checked
def ring(n: Size | None = None) -> Graph:
    """Node i averages with i − 1 and i + 1."""
    if n is None:
        return _unsized(ring)
    return _circulant("ring", n, [-1, 1])


@checked
def directed_ring(n: Size | None = None) -> Graph:
    """Node i sends to i + 1."""
    if n is None:
        return _unsized(directed_ring)
    return _circulant("directed_ring", n, [1])


@checked
def exponential(n: Size | None = None) -> Graph:
    """Node i sends to i + 1, i + 2, i + 4, …, for every power of two below n."""
    if n is None:
        return _unsized(exponential)
    return _circulant("exponential", n, _powers_of_two_below(n))


@checked
def complete(n: Size | None = None) -> Graph:
    """Every node hears every other, so one round gives the exact mean."""
    if n is None:
        return _unsized(complete)
    return _circulant("complete", n, range(n))


@checked
def centralized(n: Size | None = None) -> Graph:
    """The baseline with no gossip: all nodes step along their mean gradient, as under DDP.

    `complete` is not that. There each node's rule sees its own gradient, and the steps are mixed.
    """
    graph = _unsized(centralized) if n is None else _circulant("centralized", n, range(n))
    graph.averages_gradients = True
    return graph


@checked
def dense(n: Size | None = None) -> Graph:
    """Node i averages with the nearer half of a ring: about n / 4 nodes on each side."""
    if n is None:
        return _unsized(dense)
    reach = (n + 2) // 4
    return _circulant("dense", n, range(-reach, reach + 1))


@checked
def grid(n: Size | None = None, *, rows: Count | None = None) -> Graph:
    """A rectangle, numbered row by row; as near a square as n allows, unless `rows` is given."""
    if n is None:
        return _unsized(grid, rows=rows)
    nodes = _rectangle(n, rows)
    first, second = np.append(nodes[:, :-1], nodes[:-1]), np.append(nodes[:, 1:], nodes[1:])
    return _undirected("grid", n, first, second)


@checked
def torus(n: Size | None = None, *, rows: Count | None = None) -> Graph:
    """A grid whose rows and columns wrap around."""
    if n is None:
        return _unsized(torus, rows=rows)
    nodes = _rectangle(n, rows)
    neighbours = np.append(np.roll(nodes, 1, axis=0), np.roll(nodes, 1, axis=1))
    return _undirected("torus", n, np.append(nodes, nodes), neighbours)


@checked
def star(n: Size | None = None) -> Graph:
    """Node 0 is every other node's only neighbour."""
    if n is None:
        return _unsized(star)
    return _undirected("star", n, np.zeros(n, dtype=np.int64), np.arange(n))


@checked
def random(n: Size | None = None, *, p: _Probability | None = None, seed: Natural = 0) -> Graph:
    """The first connected draw of a graph that joins each pair of nodes with probability p.

    The default, 2 ln(n) / n, is twice what a large graph needs to be connected.
    """
    if n is None:
        return _unsized(random, p=p, seed=seed)
    enough = 2 * math.log(n) / n
    for draw in range(_RANDOM_GRAPH_DRAWS):
        first, second = _random_pairs(n, p or enough, seed, draw)
        if not components(n, first, second).any():
            return _undirected("random", n, first, second)
    raise OptionError(
        f"p is too small: {_RANDOM_GRAPH_DRAWS} graphs of {n} nodes drawn with p={p} "
        f"were all disconnected; try {enough:.2g}"
    )


@checked
def one_peer(n: Size | None = None) -> Graph:
    """The exponential graph, one offset a round; exact after log₂ n rounds if n is a power of 2."""
    if n is None:
        return _unsized(one_peer)
    offsets = _powers_of_two_below(n) or [0]
    check_link_count(n * len(offsets))
    return PeriodicGraph("one_peer", n, (circulant(n, [offset]) for offset in offsets))


@checked
def random_matchings(n: Size | None = None, *, seed: Natural = 0) -> Graph:
    """Each round pairs the nodes at random, and the pairs average. An odd node sits out."""
    if n is None:
        return _unsized(random_matchings, seed=seed)
    if n <= 2:  # there is only one matching
        return _circulant("random_matchings", n, [1])
    return RandomMatchings(n, seed)


def _unsized(family: Callable[..., Graph], **options: object) -> Graph:
    return UnsizedGraph(family.__name__, partial(family, **options))


def _circulant(name: str, n: int, offsets: Iterable[int]) -> Graph:
    return PeriodicGraph(name, n, [circulant(n, offsets)])


def _undirected(name: str, n: int, first: np.ndarray, second: np.ndarray) -> Graph:
    return PeriodicGraph(name, n, [metropolis(n, first, second)])


def _powers_of_two_below(n: int) -> list[int]:
    return [2**power for power in range(int(n - 1).bit_length())]


def _rectangle(n: int, rows: int | None) -> np.ndarray:
    if rows is None:
        rows = max(count for count in range(1, math.isqrt(n) + 1) if n % count == 0)
    if n % rows:
        raise OptionError(f"rows must divide the number of nodes, and {rows} does not divide {n}")
    return np.arange(n).reshape(rows, -1)


def _random_pairs(n: int, p: float, seed: int, draw: int) -> tuple[np.ndarray, np.ndarray]:
    """Walk the list of all pairs in geometric jumps, so the cost is that of the pairs chosen."""
    pairs = n * (n - 1) // 2
    check_link_count(2 * pairs * p)
    jumps = int(pairs * p + 10 * math.sqrt(pairs * p)) + 30  # ten deviations more than needed
    with np.errstate(divide="ignore", over="ignore"):  # p = 1 skips nothing
        skipped = np.log1p(-uniform(jumps, "random_graph", seed, draw)) / np.log1p(-p)
    places = np.cumsum(np.floor(skipped) + 1) - 1
    chosen = places[places < pairs].astype(np.int64)
    row_starts = np.cumsum(np.arange(n))
    rows = np.searchsorted(row_starts, chosen, side="right") - 1
    return rows + 1, chosen - row_starts[rows]
