"""Random games in vectors x and y whose saddle point is known."""

import math
from functools import lru_cache

import torch
from torch import Tensor

from dminimax.errors import DminimaxError
from dminimax.problems.quadratic_form import Coefficients, QuadraticForm
from dminimax.settings.options import Count, NonNegative, Positive, checked
from dminimax.settings.randomness import generator

MAX_COEFFICIENTS = 100_000_000


class _Game(QuadraticForm):
    def saddle_point(self) -> tuple[Tensor, Tensor]:
        """The (x, y) at which the global gradient vanishes."""
        mean_hessian = self._coefficients.hessians.mean(0)
        z = torch.linalg.solve(mean_hessian, -self._coefficients.slopes.mean(0)).to(self.x)
        return z[: len(self.x)], z[len(self.x) :]


class Quadratic(_Game):
    """A strongly convex-concave mean of nodes that differ in curvature, scale and offset.

    Some nodes are nonconvex in x. `scale` multiplies the loss, noise included; x and y each start
    `distance` away from the saddle point; `noise` is the variance added to each gradient entry.
    """

    @checked
    def __init__(
        self,
        *,
        node: int = 0,
        nodes: Count,
        seed: int = 0,
        dim_x: Count = 10,
        dim_y: Count = 5,
        noise: NonNegative = 0.0,
        scale: Positive = 1.0,
        distance: NonNegative = 1.0,
    ) -> None:
        _check_size(nodes, dim_x + dim_y)
        coefficients = _draw_quadratic(nodes, seed, dim_x, dim_y, scale, distance)
        super().__init__(coefficients, node, noise_std=scale * math.sqrt(noise))


class Bilinear(_Game):
    """f_i = (x − x*)ᵀ B_i (y − y*), on which plain descent-ascent spirals outwards.

    The mean of the B_i has singular values from ½ to 1. `offset` is the size of each node's own
    gradient at the saddle point; `noise` is the variance added to each gradient entry.
    """

    @checked
    def __init__(
        self,
        *,
        node: int = 0,
        nodes: Count,
        seed: int = 0,
        dim: Count = 5,
        offset: NonNegative = 0.0,
        noise: NonNegative = 0.0,
    ) -> None:
        _check_size(nodes, 2 * dim)
        super().__init__(_draw_bilinear(nodes, seed, dim, offset), node, noise_std=math.sqrt(noise))


class _Draws:
    """Random float64 pieces of a game."""

    def __init__(self, nodes: int, *key: int | str) -> None:
        self._nodes = nodes
        self._generator = generator(*key)

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self._generator, dtype=torch.float64)

    def direction(self, size: int) -> Tensor:
        vector = self.normal(size)
        return vector / vector.norm()

    def basis(self, rows: int, columns: int) -> Tensor:
        return torch.linalg.qr(self.normal(rows, columns)).Q

    def coupling(self, rows: int, columns: int) -> Tensor:
        rank = min(rows, columns)
        return self.basis(rows, rank) * _spectrum(rank) @ self.basis(columns, rank).T

    def deviations(self, *shape: int) -> Tensor:
        """One per node, adding up to zero, with rows of about unit length."""
        draws = self.normal(self._nodes, *shape) / math.sqrt(shape[-1])
        return draws - draws.mean(0)

    def weights(self) -> Tensor:
        """One per node, up to tenfold apart, with mean 1."""
        draws = 10 ** torch.rand(self._nodes, 1, 1, generator=self._generator, dtype=torch.float64)
        return draws / draws.mean()


@lru_cache(maxsize=1)
def _draw_quadratic(
    nodes: int, seed: int, dim_x: int, dim_y: int, scale: float, distance: float
) -> Coefficients:
    draw = _Draws(nodes, seed, "quadratic")
    # What depends on the node count is drawn last, so every count has the same global problem.
    saddle = distance * torch.cat([draw.direction(dim_x), draw.direction(dim_y)])
    basis_x, basis_y = draw.basis(dim_x, dim_x), draw.basis(dim_y, dim_y)
    coupling = draw.coupling(dim_x, dim_y)
    convex = basis_x * _spectrum(dim_x) @ basis_x.T
    concave = -basis_y * _spectrum(dim_y) @ basis_y.T
    weights, bends = draw.weights(), draw.deviations(dim_x, dim_x)
    hessians = _blocks(
        weights * convex + (bends + bends.mT) / 4, weights * coupling, weights * concave
    )
    slopes = draw.deviations(dim_x + dim_y) - hessians @ saddle
    return Coefficients(scale * hessians, scale * slopes, dim_x)


@lru_cache(maxsize=1)
def _draw_bilinear(nodes: int, seed: int, dim: int, offset: float) -> Coefficients:
    draw = _Draws(nodes, seed, "bilinear")
    saddle = torch.cat([draw.direction(dim), draw.direction(dim)])
    couplings = draw.coupling(dim, dim) + draw.deviations(dim, dim) / 4
    flat = torch.zeros_like(couplings)
    hessians = _blocks(flat, couplings, flat)
    return Coefficients(hessians, offset * draw.deviations(2 * dim) - hessians @ saddle, dim)


def _spectrum(size: int) -> Tensor:
    return torch.linspace(1, 0.5, size, dtype=torch.float64)


def _blocks(xx: Tensor, xy: Tensor, yy: Tensor) -> Tensor:
    return torch.cat([torch.cat([xx, xy], -1), torch.cat([xy.mT, yy], -1)], -2)


def _check_size(nodes: int, dimension: int) -> None:
    if nodes * dimension**2 > MAX_COEFFICIENTS:
        raise DminimaxError(
            f"{nodes:,} nodes in {dimension:,} dimensions need {nodes * dimension**2:,} "
            f"coefficients; the limit is {MAX_COEFFICIENTS:,}"
        )
