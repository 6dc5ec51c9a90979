"""ρ_W = ‖W − J‖₂², by the cheapest method that fits the graph."""

import warnings
from collections.abc import Sequence

import numpy as np

from dminimax.graphs.links import LinkWeights, dense_matrix, totals

# Each method's budget is a few seconds.
_DENSE_OPERATIONS = 4e9
_LINK_VISITS, _FEWEST_STEPS, _MOST_STEPS = 5e8, 25, 1_500

Cycle = Sequence[LinkWeights]


def cycle_rho(n: int, cycle: Cycle) -> float:
    """‖P − J‖₂² for the product P of the cycle's matrices."""
    if not all(_is_circulant(n, links) for links in cycle):
        return mean_rho(n, [cycle])
    gains = np.prod([np.abs(np.fft.rfft(_first_row(n, links))) for links in cycle], axis=0)
    return float(gains[1:].max(initial=0.0) ** 2)


def mean_rho(n: int, cycles: Sequence[Cycle]) -> float:
    """The top eigenvalue of the mean of PᵀP − J over the cycles' products."""
    rounds = [links for cycle in cycles for links in cycle]
    if len(rounds) * n**3 <= _DENSE_OPERATIONS:
        top = np.linalg.eigvalsh(sum(_dense_gram(n, cycle) for cycle in cycles))[-1]
    else:
        steps = _LINK_VISITS / sum(n + len(links.weights) for links in rounds)
        top = _top_eigenvalue(n, cycles, int(np.clip(steps, _FEWEST_STEPS, _MOST_STEPS)))
    return float(np.clip(top / len(cycles), 0, 1))


def _first_row(n: int, links: LinkWeights) -> np.ndarray:
    heard = links.receivers == 0
    row = totals(n, links.senders[heard], links.weights[heard])
    row[0] = 1 - row.sum()
    return row


def _is_circulant(n: int, links: LinkWeights) -> bool:
    offsets, row = (links.senders - links.receivers) % n, _first_row(n, links)
    same_count = len(offsets) == n * np.count_nonzero(row[1:])
    return same_count and np.array_equal(row[offsets], links.weights)


def _dense_gram(n: int, cycle: Cycle) -> np.ndarray:
    error = dense_matrix(n, cycle[0]) - 1 / n
    for links in cycle[1:]:
        error = dense_matrix(n, links) @ error
    return error.T @ error


def _there_and_back(cycle: Cycle, x: np.ndarray) -> np.ndarray:
    """(PᵀP − J) x."""
    transposed = [LinkWeights(senders, receivers, weights) for receivers, senders, weights in cycle]
    for links in [*cycle, *reversed(transposed)]:
        x = links.mix(x)
    return x - x.mean()


def _top_eigenvalue(n: int, cycles: Sequence[Cycle], steps: int) -> float:
    """By LOBPCG, which unlike ARPACK still gives its best value when the steps run out."""
    from scipy.sparse.linalg import lobpcg

    def apply(column: np.ndarray) -> np.ndarray:
        return np.sum([_there_and_back(cycle, column[:, 0]) for cycle in cycles], axis=0)[:, None]

    start = np.random.default_rng(0).standard_normal((n, 1))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # that the steps ran out
        return lobpcg(apply, start, tol=1e-7, maxiter=steps)[0].item()
