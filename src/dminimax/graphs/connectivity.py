"""Whether gossip on a graph brings all nodes to agree, decided without eigenvalues."""

from collections.abc import Sequence

import numpy as np

from dminimax.errors import DminimaxError
from dminimax.graphs.links import LinkWeights, self_weights


def components(n: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each node, the lowest node that undirected edges join it to.

    SciPy has this too, but every worker would pay for importing it.
    """
    lowest = np.arange(n)
    while len(first):
        np.minimum.at(lowest, np.maximum(first, second), np.minimum(first, second))
        while not np.array_equal(lowest, shortcut := lowest[lowest]):
            lowest = shortcut
        first, second = lowest[first], lowest[second]
        apart = first != second
        first, second = first[apart], second[apart]
    return lowest


def check_mixes(n: int, cycle: Sequence[LinkWeights]) -> None:
    """Refuse doubly stochastic rounds whose product has ρ_W = 1."""
    if _contracts(n, cycle):
        return
    receivers = np.concatenate([links.receivers for links in cycle])
    senders = np.concatenate([links.senders for links in cycle])
    parts = components(n, receivers, senders)
    if parts.any():
        raise DminimaxError(
            f"the graph is disconnected: it has {len(np.unique(parts))} parts, "
            f"and no path joins node 0 to node {np.flatnonzero(parts)[0]}"
        )
    raise DminimaxError(
        "the graph does not mix (ρ_W = 1): it is periodic, or passes some disagreement on "
        "undiminished; give every node some weight on itself, as (W + I) / 2 does"
    )


def _contracts(n: int, cycle: Sequence[LinkWeights]) -> bool:
    """Whether only constant vectors come through the cycle with their norm intact.

    An average keeps the norm only where the values averaged are equal. So follow, round by round,
    the groups of nodes that must hold one value: ρ_W < 1 exactly when a single group is left.
    """
    groups = np.arange(n)
    for links in cycle:
        keepers = np.flatnonzero(self_weights(n, links))
        before = groups[np.concatenate([links.senders, keepers])]
        after = n + np.concatenate([links.receivers, keepers])
        groups = components(2 * n, before, after)[n:]
    return not groups.any()
