"""ρ_W = ‖W − J‖₂², by the cheapest method that fits the graph."""

from collections.abc import Callable, Sequence

import numpy as np

from dminimax.graphs.links import Links, dense_matrix, totals

# Each method's budget is a few seconds.
_DENSE_OPERATIONS = 4e9
_LANCZOS_LINK_VISITS = 5e8
_MOST_LANCZOS_STEPS, _STEPS_BETWEEN_CHECKS = 1_500, 25

Cycle = Sequence[Links]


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
        steps = _LANCZOS_LINK_VISITS / sum(n + len(links.weights) for links in rounds)
        top = _top_eigenvalue(
            lambda x: np.sum([_there_and_back(cycle, x) for cycle in cycles], axis=0),
            n,
            int(np.clip(steps, _STEPS_BETWEEN_CHECKS, _MOST_LANCZOS_STEPS)),
        )
    return float(np.clip(top / len(cycles), 0, 1))


def _first_row(n: int, links: Links) -> np.ndarray:
    heard = links.receivers == 0
    row = totals(n, links.senders[heard], links.weights[heard])
    row[0] = 1 - row.sum()
    return row


def _is_circulant(n: int, links: Links) -> bool:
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
    for receivers, senders, weights in cycle:
        x = x + totals(len(x), receivers, weights * (x[senders] - x[receivers]))
    for receivers, senders, weights in reversed(cycle):
        x = x + totals(len(x), senders, weights * (x[receivers] - x[senders]))
    return x - x.mean()


def _top_eigenvalue(apply: Callable[[np.ndarray], np.ndarray], n: int, steps: int) -> float:
    """Lanczos, which unlike ARPACK still gives its best value when the steps run out."""
    vector = np.random.default_rng(0).standard_normal(n)
    vector /= np.linalg.norm(vector)
    previous, length, top = np.zeros(n), 0.0, -1.0
    tridiagonal = np.zeros((steps + 1, steps + 1))
    for step in range(1, steps + 1):
        image = apply(vector) - length * previous
        tridiagonal[step - 1, step - 1] = along = image @ vector
        image -= along * vector
        tridiagonal[step, step - 1] = length = float(np.linalg.norm(image))
        exhausted = length < 1e-10 or step == steps
        if exhausted or step % _STEPS_BETWEEN_CHECKS == 0:
            last, top = top, float(np.linalg.eigvalsh(tridiagonal[:step, :step])[-1])
            if exhausted or top - last < 1e-12:
                break
        previous, vector = vector, image / length
    return top
