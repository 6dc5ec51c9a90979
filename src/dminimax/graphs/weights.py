"""Doubly stochastic weights for a given set of links."""

from collections.abc import Iterable

import numpy as np

from dminimax.errors import DminimaxError
from dminimax.graphs.links import LinkWeights, check_link_count, distinct_pairs, totals

_BALANCED = 1e-14
_SINKHORN_SWEEPS = 1_000


def circulant(n: int, offsets: Iterable[int]) -> LinkWeights:
    """Node i gives equal weights to itself and to each node i − offset."""
    shifts = np.array(sorted({offset % n for offset in offsets} - {0}), dtype=np.int64)
    check_link_count(n * len(shifts))
    receivers = np.repeat(np.arange(n), len(shifts))
    senders = np.sort((np.arange(n)[:, None] - shifts) % n).ravel()
    return LinkWeights(receivers, senders, np.full(len(senders), 1 / (len(shifts) + 1)))


def metropolis(n: int, first: np.ndarray, second: np.ndarray) -> LinkWeights:
    """Each undirected edge weighs 1 / (1 + the larger degree of its ends)."""
    receivers, senders = distinct_pairs(np.append(first, second), np.append(second, first))
    degrees = np.bincount(receivers, minlength=n)
    weights = 1 / (1 + np.maximum(degrees[receivers], degrees[senders]))
    return LinkWeights(receivers, senders, weights)


def balanced(links: LinkWeights, diagonal: np.ndarray) -> LinkWeights:
    """Scale the rows and columns of a non-negative matrix until all sum to 1 (Sinkhorn)."""
    n, (receivers, senders, weights) = len(diagonal), links
    for _ in range(_SINKHORN_SWEEPS):
        rows = diagonal + totals(n, receivers, weights)
        weights, diagonal = weights / rows[receivers], diagonal / rows
        columns = diagonal + totals(n, senders, weights)
        if np.abs(columns - 1).max() < _BALANCED:
            return LinkWeights(receivers, senders, weights)
        weights, diagonal = weights / columns[senders], diagonal / columns
    return _circulation(n, LinkWeights(receivers, senders, weights))


def _circulation(n: int, links: LinkWeights) -> LinkWeights:
    """Rescale each node's outgoing links so that every node gives what it takes.

    Sinkhorn needs about n² sweeps on a long thin graph; this one linear solve finishes its work.
    """
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components
    from scipy.sparse.linalg import spsolve

    receivers, senders, weights = links
    matrix = sparse.csr_matrix((weights, (receivers, senders)), (n, n))
    _, parts = connected_components(matrix, connection="strong")
    for link in np.flatnonzero(parts[receivers] != parts[senders])[:1]:
        raise DminimaxError(
            f"the graph is not strongly connected: node {senders[link]} sends to node "
            f"{receivers[link]}, but no path leads back, so no weights make it doubly stochastic"
        )
    given = totals(n, senders, weights)
    surplus = matrix - sparse.diags(given)
    # Each part of the graph has one scale to spare: keep its lowest node's at 1.
    pinned = np.bincount(np.unique(parts, return_index=True)[1], minlength=n).astype(np.float64)
    weights = weights * spsolve((sparse.diags(pinned) - surplus).tocsc(), pinned)[senders]
    weights *= min(given.max(), 1) / totals(n, senders, weights).max()
    imbalance = np.abs(totals(n, receivers, weights) - totals(n, senders, weights)).max()
    if not (imbalance < 100 * _BALANCED and weights.min() > 0):
        raise DminimaxError(
            "the directed graph is too lopsided to be made doubly stochastic; "
            "add links that lead back"
        )
    return LinkWeights(receivers, senders, weights)
