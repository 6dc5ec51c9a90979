"""The paper's problems in one x and one y (Huang et al., arXiv 2406.02939)."""

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import Annotated

import torch
from pydantic import Field

from dminimax.errors import DminimaxError
from dminimax.problems.quadratic_form import Coefficients, QuadraticForm
from dminimax.settings.options import Count, NonNegative, Number, Positive, checked
from dminimax.settings.randomness import generator

# The counterexample's coefficients grow as 2^(1/|2α − 1|), so exponents nearer to ½ overflow.
_Alpha = Annotated[Number, Field(gt=0.51, lt=1)]
_Beta = Annotated[Positive, Field(lt=0.49)]


class TwoNode(QuadraticForm):
    """f_i = −0.45y² + 0.6y − x + c_i·xy − c_i²x²/2 with c = (1, 2), from (0, 0).

    Stationary on the line 3y = 5x + 2, which D-AdaST reaches and D-TiAda misses.
    """

    def __init__(self, *, node: int = 0, nodes: int = 2) -> None:
        _require_nodes("two_node", nodes, 2)
        super().__init__(_tabulate((-c * c, c, -0.9, -1, 0.6) for c in (1, 2)), node)


class Counterexample(QuadraticForm):
    """Theorem 1: f_i = −y²/2 + c_i·xy − x²/2 on three nodes.

    It starts where D-TiAda with the exponents `alpha` and `beta` and `init=0` never moves.
    """

    @checked
    def __init__(
        self, *, node: int = 0, nodes: int = 3, alpha: _Alpha = 0.6, beta: _Beta = 0.4
    ) -> None:
        _require_nodes("counterexample", nodes, 3)
        a, b = (2 ** (-1 / (2 * exponent - 1)) for exponent in (alpha, beta))
        q = 1 + 1 / a + 1 / b
        super().__init__(_tabulate((-1, c, -1, 0, 0) for c in (1, -q, -q)), node)
        with torch.no_grad():
            self.x.fill_(1)
            self.y.fill_(-(1 + a) / (a + a / b))


class Synthetic(QuadraticForm):
    """f_i = −y²/2 + L_i·xy − L_i²x²/2 − 2L_i·x + L_i·y with L_i ~ U(1.5, 2.5), from (0, 0).

    `noise` is the variance added to each gradient. Φ is concave, so it has no minimum.
    """

    @checked
    def __init__(
        self, *, node: int = 0, nodes: Count, seed: int = 0, noise: NonNegative = 0.1
    ) -> None:
        super().__init__(_draw_synthetic(nodes, seed), node, noise_std=math.sqrt(noise))


@lru_cache(maxsize=1)
def _draw_synthetic(nodes: int, seed: int) -> Coefficients:
    draws = 1.5 + torch.rand(nodes, generator=generator(seed, "synthetic"), dtype=torch.float64)
    return _tabulate((-L * L, L, -1, -2 * L, L) for L in draws.tolist())


def _tabulate(rows: Iterable[tuple[float, float, float, float, float]]) -> Coefficients:
    """From each node's coefficients of x²/2, xy, y²/2, x and y."""
    table = torch.tensor(list(rows), dtype=torch.float64)
    return Coefficients(table[:, [0, 1, 1, 2]].view(-1, 2, 2), table[:, 3:], dim_x=1)


def _require_nodes(problem: str, nodes: int, required: int) -> None:
    if nodes != required:
        raise DminimaxError(f"the {problem} problem needs nodes={required}, not {nodes}")
