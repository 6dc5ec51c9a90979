"""One round's mixing matrix, stored sparsely."""

from typing import NamedTuple

import numpy as np

from dminimax.errors import DminimaxError

MAX_NODES = 1_000_000
MAX_LINKS = 10_000_000
MAX_DENSE_NODES = 10_000
NEGLIGIBLE = 1e-12  # a weight this small is what float64 left of a zero


class LinkWeights(NamedTuple):
    """The off-diagonal non-zeros of W[receiver, sender], sorted by (receiver, sender).

    A node's weight on itself is whatever brings its row to 1, and may be 0.
    """

    receivers: np.ndarray
    senders: np.ndarray
    weights: np.ndarray

    def mix(self, x: np.ndarray) -> np.ndarray:
        """W·x."""
        receivers, senders, weights = self
        return x + totals(len(x), receivers, weights * (x[senders] - x[receivers]))


def distinct_pairs(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The ordered pairs of two different nodes, sorted, each once."""
    keys = np.unique((first * MAX_NODES + second)[first != second])
    check_link_count(len(keys))
    return keys // MAX_NODES, keys % MAX_NODES


def totals(n: int, nodes: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The sum of the values that belong to each of n nodes."""
    return np.bincount(nodes, values, minlength=n).astype(np.float64, copy=False)


def self_weights(n: int, links: LinkWeights) -> np.ndarray:
    rest = 1 - totals(n, links.receivers, links.weights)
    return np.where(rest > NEGLIGIBLE, rest, 0.0)


def dense_matrix(n: int, links: LinkWeights) -> np.ndarray:
    matrix = np.diag(self_weights(n, links))
    matrix[links.receivers, links.senders] = links.weights
    return matrix


def check_link_count(count: float) -> None:
    if count > MAX_LINKS:
        raise DminimaxError(
            f"the graph would have {count:,.0f} links, and the limit is {MAX_LINKS:,}; "
            "use fewer nodes or a sparser graph"
        )
