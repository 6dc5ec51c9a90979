"""The built-in graphs. Each works for every n from 1 up, and takes its size later if n is None."""

import inspect
import math
from collections.abc import Callable
from functools import partial, wraps
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from dminimax.errors import OptionError
from dminimax.graphs.connectivity import components
from dminimax.graphs.drawn import RandomMatchings, uniform
from dminimax.graphs.graph import Graph, UnsizedGraph
from dminimax.graphs.links import MAX_NODES, LinkWeights, check_link_count
from dminimax.graphs.periodic import PeriodicGraph
from dminimax.graphs.weights import circulant, metropolis
from dminimax.settings.options import Count, Natural, Positive, checked

Size = Annotated[Count, Field(le=MAX_NODES)]
_Probability = Annotated[Positive, Field(le=1)]
_RANDOM_GRAPH_DRAWS = 100
_Cycle = list[LinkWeights]


def _family(build: Callable[..., _Cycle | Graph]) -> Callable[..., Graph]:
    """From the rounds on n nodes to the public function, whose n is optional."""

    @wraps(build)
    def make(n: int | None = None, **options: Any) -> Graph:
        if n is None:
            graph: Graph = UnsizedGraph(build.__name__, None)
        else:
            made = build(n, **options)
            graph = made if isinstance(made, Graph) else PeriodicGraph(build.__name__, n, made)
        graph.family = partial(family, **options)
        graph.averages_gradients = family is centralized
        return graph

    n, *options = inspect.signature(build).parameters.values()
    parameters = [n.replace(default=None, annotation=Size | None), *options]
    make.__signature__ = inspect.Signature(parameters, return_annotation=Graph)  # type: ignore[attr-defined]
    family = checked(make)
    return family


@_family
def ring(n: int) -> _Cycle:
    """Node i averages with i − 1 and i + 1."""
    return [circulant(n, [-1, 1])]


@_family
def directed_ring(n: int) -> _Cycle:
    """Node i sends to i + 1."""
    return [circulant(n, [1])]


@_family
def exponential(n: int) -> _Cycle:
    """Node i sends to i + 1, i + 2, i + 4, …, for every power of two below n."""
    return [circulant(n, _powers_of_two_below(n))]


@_family
def complete(n: int) -> _Cycle:
    """Every node hears every other, so one round gives the exact mean."""
    return [circulant(n, range(n))]


@_family
def centralized(n: int) -> _Cycle:
    """The baseline with no gossip: all nodes step along their mean gradient, as under DDP.

    `complete` is not that. There each node's rule sees its own gradient, and the steps are mixed.
    """
    return [circulant(n, range(n))]


@_family
def dense(n: int) -> _Cycle:
    """Node i averages with the nearer half of a ring: about n / 4 nodes on each side."""
    reach = (n + 2) // 4
    return [circulant(n, range(-reach, reach + 1))]


@_family
def grid(n: int, *, rows: Count | None = None) -> _Cycle:
    """A rectangle, numbered row by row; as near a square as n allows, unless `rows` is given."""
    nodes = _rectangle(n, rows)
    first, second = np.append(nodes[:, :-1], nodes[:-1]), np.append(nodes[:, 1:], nodes[1:])
    return [metropolis(n, first, second)]


@_family
def torus(n: int, *, rows: Count | None = None) -> _Cycle:
    """A grid whose rows and columns wrap around."""
    nodes = _rectangle(n, rows)
    neighbours = np.append(np.roll(nodes, 1, axis=0), np.roll(nodes, 1, axis=1))
    return [metropolis(n, np.append(nodes, nodes), neighbours)]


@_family
def star(n: int) -> _Cycle:
    """Node 0 is every other node's only neighbour."""
    return [metropolis(n, np.zeros(n, dtype=np.int64), np.arange(n))]


@_family
def random(n: int, *, p: _Probability | None = None, seed: Natural = 0) -> _Cycle:
    """The first connected draw of a graph that joins each pair of nodes with probability p.

    The default, 2 ln(n) / n, is twice what a large graph needs to be connected.
    """
    enough = 2 * math.log(n) / n
    for draw in range(_RANDOM_GRAPH_DRAWS):
        first, second = _random_pairs(n, p or enough, seed, draw)
        if not components(n, first, second).any():
            return [metropolis(n, first, second)]
    raise OptionError(
        f"p is too small: {_RANDOM_GRAPH_DRAWS} graphs of {n} nodes drawn with p={p} "
        f"were all disconnected; try {enough:.2g}"
    )


@_family
def one_peer(n: int) -> _Cycle:
    """The exponential graph, one offset a round; exact after log₂ n rounds if n is a power of 2."""
    offsets = _powers_of_two_below(n) or [0]
    check_link_count(n * len(offsets))
    return [circulant(n, [offset]) for offset in offsets]


@_family
def random_matchings(n: int, *, seed: Natural = 0) -> _Cycle | Graph:
    """Each round pairs the nodes at random, and the pairs average. An odd node sits out."""
    if n <= 2:  # there is only one matching
        return [circulant(n, [1])]
    return RandomMatchings(n, seed)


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
