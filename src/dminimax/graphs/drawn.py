"""Graphs whose matrix is drawn afresh in every round, from a seed."""

import hashlib
from functools import cached_property

import numpy as np

from dminimax.graphs.graph import Graph
from dminimax.graphs.links import LinkWeights, check_link_count
from dminimax.graphs.spectrum import mean_rho
from dminimax.settings.randomness import derive_seed

_MOST_SAMPLES, _FEWEST_SAMPLES, _SAMPLED_LINKS = 512, 4, 2_000_000


def uniform(count: int, *key: int | str) -> np.ndarray:
    """Numbers in [0, 1) from the raw bit stream, the one part that NumPy keeps across versions."""
    return (np.random.PCG64(derive_seed(*key)).random_raw(count) >> np.uint64(11)) * 2.0**-53


class DrawnGraph(Graph):
    """`key` holds all that the draws depend on."""

    def __init__(self, name: str, n: int, key: tuple[int | str, ...], span: int = 1) -> None:
        super().__init__(name, int(n))
        self._key = key
        self.span, self.period = span, None

    @cached_property
    def rho(self) -> float:
        affordable = _SAMPLED_LINKS // (self.span * self.size * self.max_in_degree)
        samples = min(max(affordable, _FEWEST_SAMPLES), _MOST_SAMPLES)
        cycles = [
            [self.links(sample * self.span + round) for round in range(self.span)]
            for sample in range(samples)
        ]
        return mean_rho(self.size, cycles)

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256("/".join(map(str, self._key)).encode()).hexdigest()[:32]


class RandomMatchings(DrawnGraph):
    max_in_degree = max_out_degree = 1

    def __init__(self, n: int, seed: int) -> None:
        super().__init__("random_matchings", n, ("random_matchings", n, seed))

    def links(self, round: int) -> LinkWeights:
        shuffled = np.argsort(uniform(self.size, *self._key, round), kind="stable")
        pairs = shuffled[: self.size // 2 * 2].reshape(-1, 2)
        partner = np.full(self.size, -1)
        partner[pairs] = pairs[:, ::-1]
        matched = np.flatnonzero(partner >= 0)
        return LinkWeights(matched, partner[matched], np.full(len(matched), 0.5))

    def edges(self) -> list[list[int]]:
        check_link_count(self.size * (self.size - 1))
        return np.argwhere(~np.eye(self.size, dtype=bool)).tolist()
