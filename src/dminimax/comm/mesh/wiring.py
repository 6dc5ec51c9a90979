"""The graph over those nodes that are there."""

import itertools
from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np

from dminimax.graphs import Graph
from dminimax.graphs.periodic import PeriodicGraph
from dminimax.graphs.weights import metropolis

NodeIds = tuple[int, ...]
Pair = tuple[int, int]
"""Two nodes that need a link, the lower first."""


@lru_cache(maxsize=256)
def graph_over(whole: Graph, nodes: NodeIds) -> Graph:
    """Its node i is `nodes[i]`. One that cannot be resized keeps its edges, and is chained up."""
    if len(nodes) == whole.size:
        return whole
    if (resized := whole.resized(len(nodes))) is not None:
        return resized
    present = set(nodes)
    kept = [each for each in pairs_over(whole, tuple(range(whole.size))) if present >= {*each}]
    return graph_of(nodes, bridged(nodes, kept, itertools.pairwise(nodes)))


@lru_cache(maxsize=256)
def pairs_over(whole: Graph, nodes: NodeIds, closed: NodeIds = ()) -> tuple[Pair, ...]:
    """Two `closed` nodes, which open no port, cannot connect. Where the graph asks for that, each
    gets links to two open nodes instead, so that it outlives one of them."""
    edges = graph_over(whole, nodes).edges() if nodes else []
    pairs = {pair(nodes[first], nodes[second]) for first, second in edges}
    kept = {each for each in pairs if not set(closed) >= {*each}}
    if kept == pairs or not (hubs := sorted(set(nodes) - set(closed))):
        return tuple(sorted(kept))
    for turn, node in enumerate(closed):
        own = [hub for hub in hubs if pair(node, hub) in kept]
        spare = [hub for hub in np.roll(hubs, -turn).tolist() if hub not in own]
        kept |= {pair(node, hub) for hub in spare[: max(0, 2 - len(own))]}
    return bridged(nodes, kept, itertools.pairwise(hubs))


def graph_of(nodes: NodeIds, pairs: Sequence[Pair]) -> Graph:
    first, second = np.searchsorted(nodes, np.reshape(pairs, (-1, 2))).T
    return PeriodicGraph("rewired", len(nodes), [metropolis(len(nodes), first, second)])


def bridged(nodes: NodeIds, pairs: Iterable[Pair], spare: Iterable[Pair]) -> tuple[Pair, ...]:
    """The pairs, with the first of the spare ones that it takes to connect the nodes."""
    from networkx.utils import UnionFind

    parts, chosen = UnionFind(nodes), list(pairs)
    for each in chosen:
        parts.union(*each)
    for first, second in spare:
        if parts[first] != parts[second]:
            parts.union(first, second)
            chosen.append((first, second))
    return tuple(sorted(chosen))


def pair(first: int, second: int) -> Pair:
    return (first, second) if first < second else (second, first)
