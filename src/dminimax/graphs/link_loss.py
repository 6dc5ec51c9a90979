"""Links that fail at random, in groups that leave the matrix doubly stochastic."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from dminimax.errors import DminimaxError, OptionError
from dminimax.graphs.drawn import DrawnGraph, uniform
from dminimax.graphs.graph import Graph, UnsizedGraph
from dminimax.graphs.links import MAX_NODES, NEGLIGIBLE, LinkWeights, totals
from dminimax.settings.options import Natural, NonNegative, check, checked


@checked
def with_link_loss(graph: Graph, p: float, *, seed: Natural = 0) -> Graph:
    """`graph`, with each link failing in each round with probability p.

    A two-way link fails both ways, and a one-way link with a whole directed cycle through it.
    Receivers keep the lost weight for themselves.
    """
    if not isinstance(graph, Graph):
        raise DminimaxError(f"with_link_loss needs a graph, such as ring(), not {graph!r}")
    check("link_loss", p, Annotated[NonNegative, Field(lt=1)])
    if p == 0 or graph.n == 1:
        return graph
    if graph.averages_gradients:
        raise OptionError("link_loss has no effect on the centralized graph, which never gossips")
    name = f"{graph.name} with {100 * p:g}% link loss"
    lossy = (
        UnsizedGraph(name, None) if graph.n is None else _LossyGraph(name, graph, float(p), seed)
    )
    if graph.family is not None:
        lossy.family = partial(_of_family, graph.family, p, seed)
    return lossy


def _of_family(family: Callable[[int], Graph], p: float, seed: int, n: int) -> Graph:
    return with_link_loss(family(n), p, seed=seed)


class _Loops(NamedTuple):
    """A matrix's weights split among loops, each with one weight all the way round."""

    links: np.ndarray  # of one loop after the other
    lengths: np.ndarray
    weights: np.ndarray


class _LossyGraph(DrawnGraph):
    loses_links = True

    def __init__(self, name: str, base: Graph, p: float, seed: int) -> None:
        super().__init__(name, base.size, ("link_loss", base.fingerprint, repr(p), seed), base.span)
        self._base, self._p, self.labels = base, p, base.labels
        self.max_in_degree, self.max_out_degree = base.max_in_degree, base.max_out_degree
        self._cycle = [_split_into_loops(base.links(round)) for round in range(base.period or 0)]

    def links(self, round: int) -> LinkWeights:
        receivers, senders, _ = links = self._base.links(round)
        loops = self._cycle[round % len(self._cycle)] if self._cycle else _split_into_loops(links)
        survives = uniform(len(loops.weights), *self._key, round) >= self._p
        shares = np.repeat(loops.weights * survives, loops.lengths)
        weights = totals(len(senders), loops.links, shares)
        alive = weights > 0
        return LinkWeights(receivers[alive], senders[alive], weights[alive])

    def edges(self) -> list[list[int]]:
        return self._base.edges()

    @property
    def most_edges(self) -> int:
        return self._base.most_edges


def _split_into_loops(links: LinkWeights) -> _Loops:
    """Two-way links first, as loops of two; then directed cycles through the weight left."""
    receivers, senders, weights = links
    keys, opposites = receivers * MAX_NODES + senders, senders * MAX_NODES + receivers
    _, forth, back = np.intersect1d(keys, opposites, assume_unique=True, return_indices=True)
    pairs = np.column_stack([forth, back])[forth < back]
    both_ways, rest = weights[pairs].min(axis=1), weights.copy()
    rest[pairs] -= both_ways[:, None]
    cycles = list(_directed_cycles(links, rest))
    return _Loops(
        np.concatenate([pairs.ravel(), *(cycle for cycle, _ in cycles)]),
        np.array([2] * len(pairs) + [len(cycle) for cycle, _ in cycles], dtype=np.int64),
        np.append(both_ways, [weight for _, weight in cycles]),
    )


def _directed_cycles(links: LinkWeights, weights: np.ndarray) -> Iterator[tuple[list[int], float]]:
    """Peel off (cycle of link indices, weight) until no weight is left.

    Every node gives what it takes, so a walk against the arrows can go on until it meets itself.
    """
    left, senders = weights.tolist(), links.senders.tolist()
    incoming: dict[int, list[int]] = {}
    for link in np.flatnonzero(weights > NEGLIGIBLE).tolist():
        incoming.setdefault(int(links.receivers[link]), []).append(link)
    for start in incoming:
        node = start
        walk: dict[int, int] = {}  # each node passed, in order, with the link that it was left by
        while walk or incoming[start]:
            if node in walk:
                cycle = [walk.popitem()[1]]
                while node in walk:
                    cycle.append(walk.popitem()[1])
                weight = min(left[link] for link in cycle)
                for link in cycle:
                    left[link] -= weight
                yield cycle, weight
            choices = incoming.get(node, [])
            while choices and left[choices[-1]] <= NEGLIGIBLE:
                choices.pop()
            if choices:
                walk[node] = choices[-1]
                node = senders[choices[-1]]
            elif walk:  # a dead end, reached over nothing but rounding error
                node, link = walk.popitem()
                left[link] = 0.0
