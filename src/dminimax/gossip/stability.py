"""Whether a graph can take an outer momentum.

It feeds the nodes' disagreement back into their steps. A graph that mixes slowly, or one way
round, answers too late for a strong feedback, and the disagreement then grows without bound.
"""

from functools import lru_cache

import numpy as np

from dminimax.gossip.passes import TRAIL_RATE
from dminimax.graphs import Graph
from dminimax.graphs.links import totals

_ROUNDS = 1000


@lru_cache(maxsize=64)
def is_stable(graph: Graph, outer_momentum: float) -> bool:
    """Whether a random disagreement stops growing where the loss is flat, and so damps nothing."""
    point = np.random.default_rng(0).normal(size=graph.size)
    trail, sizes = point.copy(), []
    for round_ in range(_ROUNDS):
        lead = point - trail
        trail += TRAIL_RATE * lead
        point += TRAIL_RATE * outer_momentum * lead
        receivers, senders, weights = graph.links(round_)
        point += totals(graph.size, receivers, weights * (point[senders] - point[receivers]))
        sizes.append(point.std())
        if sizes[-1] < 1e-9 or sizes[-1] > 1e3:
            return bool(sizes[-1] < 1)
    *_, third, fourth = np.reshape(sizes, (4, -1)).max(1)
    return bool(fourth < third)
