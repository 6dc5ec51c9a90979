"""Convex sets for y. A set covers the player's whole vector.

Any callable from a vector to its projection serves as well.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from dminimax.errors import DminimaxError, OptionError, check_number

__all__ = ["Ball", "Box", "NonNegative", "Simplex"]

Projection = Callable[[Tensor], Tensor]


class _ConvexSet:
    def __call__(self, point: Tensor) -> Tensor:
        """The nearest member of the set, along the last dimension."""
        projected = point.clone()
        self._project(projected)
        return projected

    def _project(self, rows: Tensor) -> None:
        raise NotImplementedError


@dataclass(frozen=True)
class Ball(_ConvexSet):
    """‖y‖₂ ≤ radius."""

    radius: float = 1.0

    def __post_init__(self) -> None:
        check_number("radius", self.radius, above=0)

    def _project(self, rows: Tensor) -> None:
        norms = torch.linalg.vector_norm(rows, dim=-1, keepdim=True)
        rows.mul_(self.radius / norms.clamp_(min=self.radius))


@dataclass(frozen=True)
class Box(_ConvexSet):
    """low ≤ y ≤ high in every coordinate. A bound may be infinite."""

    low: float = -1.0
    high: float = 1.0

    def __post_init__(self) -> None:
        if self.low != -math.inf:
            check_number("low", self.low)
        if self.high != math.inf:
            check_number("high", self.high)
        if self.low > self.high:
            raise OptionError(f"low ({self.low}) must not exceed high ({self.high})")

    def _project(self, rows: Tensor) -> None:
        rows.clamp_(self.low, self.high)


@dataclass(frozen=True)
class NonNegative(_ConvexSet):
    """y ≥ 0, as for Lagrange multipliers."""

    def _project(self, rows: Tensor) -> None:
        rows.clamp_(min=0)


@dataclass(frozen=True)
class Simplex(_ConvexSet):
    """y ≥ 0 and Σy = 1."""

    def _project(self, rows: Tensor) -> None:
        # A common shift changes nothing, and keeps the 1 from being rounded away in large sums.
        rows.sub_(rows.amax(-1, keepdim=True))
        excess = rows.sort(dim=-1, descending=True).values.cumsum(-1) - 1
        sizes = torch.arange(1, rows.shape[-1] + 1, dtype=rows.dtype, device=rows.device)
        rows.sub_((excess / sizes).amax(-1, keepdim=True)).clamp_(min=0)


def describe_projection(projection: Projection | None) -> str:
    """The same on every rank that was given the same set, which a function's repr is not."""
    known = projection is None or isinstance(projection, _ConvexSet)
    return repr(projection) if known else "a function"


def project_rows(projection: Projection, rows: Tensor) -> None:
    """Project each node's row, in place."""
    if isinstance(projection, _ConvexSet):
        projection._project(rows)
        return
    for row in rows:
        projected = projection(row)
        if not isinstance(projected, Tensor) or projected.shape != row.shape:
            found = tuple(projected.shape) if isinstance(projected, Tensor) else projected
            raise DminimaxError(
                f"project_y must return a tensor of shape {tuple(row.shape)}, not {found!r}"
            )
        row.copy_(projected)
