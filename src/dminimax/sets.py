"""Convex sets for a player, or for a group of its parameters. A set covers their whole vector.

Any callable from a vector to its projection serves as well.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from dminimax.errors import DminimaxError, OptionError
from dminimax.settings.options import Number, Positive, check

__all__ = ["Ball", "Box", "NonNegative", "Simplex"]

Projection = Callable[[Tensor], Tensor]
_NEWTON_STEPS = 40


class ConvexSet:
    """After a step with stepsizes s, the fixed points are right only if the projection minimises
    Σ (y_k − z_k)² / s_k. Sets that bound each coordinate alone need not know s."""

    needs_metric: ClassVar[bool] = False

    def __call__(self, point: Tensor) -> Tensor:
        """The nearest member of the set, along the last dimension."""
        projected = point.clone()
        self._project(projected)
        return projected

    def _project(self, rows: Tensor) -> None:
        raise NotImplementedError

    def _nearest_in_metric(self, z: Tensor, s: Tensor) -> Tensor:
        raise NotImplementedError


@dataclass(frozen=True)
class Ball(ConvexSet):
    """‖y‖₂ ≤ radius."""

    needs_metric = True
    radius: float = 1.0

    def __post_init__(self) -> None:
        check("radius", self.radius, Positive)

    def _project(self, rows: Tensor) -> None:
        rows.mul_(self.radius / _norms(rows).clamp_(min=self.radius))

    def _nearest_in_metric(self, z: Tensor, s: Tensor) -> Tensor:
        """y = z / (1 + t·s). From below the root, Newton's steps on 1/‖y‖ rise to it."""
        t = ((z.abs() / self.radius - 1) / s).amax(-1, keepdim=True).clamp_(min=0)
        for _ in range(_NEWTON_STEPS):
            shrinking = 1 + t * s
            y = z / shrinking
            excess = (_norms(y) / self.radius - 1).clamp_(min=0)
            if z.is_cpu and not excess.max() > 1e-13:  # on a GPU, looking would mean waiting
                break
            slope = ((y / _norms(y)).square() * s / shrinking).sum(-1, keepdim=True)
            t += (excess / slope).nan_to_num_(0)
        return self(y)


@dataclass(frozen=True)
class Box(ConvexSet):
    """low ≤ y ≤ high in every coordinate. A bound may be infinite."""

    low: float = -1.0
    high: float = 1.0

    def __post_init__(self) -> None:
        if self.low != -math.inf:
            check("low", self.low, Number)
        if self.high != math.inf:
            check("high", self.high, Number)
        if self.low > self.high:
            raise OptionError(f"low ({self.low}) must not exceed high ({self.high})")

    def _project(self, rows: Tensor) -> None:
        rows.clamp_(self.low, self.high)


@dataclass(frozen=True)
class NonNegative(ConvexSet):
    """y ≥ 0, as for Lagrange multipliers."""

    def _project(self, rows: Tensor) -> None:
        rows.clamp_(min=0)


@dataclass(frozen=True)
class Simplex(ConvexSet):
    """y ≥ 0 and Σy = 1."""

    needs_metric = True

    def _project(self, rows: Tensor) -> None:
        # A common shift changes nothing, and keeps the 1 from being rounded away in large sums.
        rows.sub_(rows.amax(-1, keepdim=True))
        excess = rows.sort(dim=-1, descending=True).values.cumsum(-1) - 1
        sizes = torch.arange(1, rows.shape[-1] + 1, dtype=rows.dtype, device=rows.device)
        rows.sub_((excess / sizes).amax(-1, keepdim=True)).clamp_(min=0)

    def _nearest_in_metric(self, z: Tensor, s: Tensor) -> Tensor:
        """y = max(z − t·s, 0), whose support is the coordinates with the largest z / s."""
        order = (z / s).argsort(dim=-1, descending=True)
        candidates = (z.gather(-1, order).cumsum(-1) - 1) / s.gather(-1, order).cumsum(-1)
        return self((z - candidates.amax(-1, keepdim=True) * s).clamp_(min=0))


def describe_projection(projection: Projection | None) -> str:
    """The same on every rank that was given the same set, which a function's repr is not."""
    known = projection is None or isinstance(projection, ConvexSet)
    return repr(projection) if known else "a function"


def project_rows(
    projection: Projection, rows: Tensor, stepsizes: Tensor | None = None, key: str = "project_y"
) -> None:
    """Project each node's row in place; in the metric of `stepsizes`, if the set needs one."""
    if not isinstance(projection, ConvexSet):
        for row in rows:
            row.copy_(_applied(projection, row, key))
    elif stepsizes is None or not projection.needs_metric:
        projection._project(rows)
    else:
        # Only the ratios count. A coordinate with no stepsize moves when nothing else can.
        ratios = stepsizes.double() / stepsizes.amax(-1, keepdim=True)
        ratios = ratios.nan_to_num_(1.0).clamp_(min=1e-150)
        rows.copy_(projection._nearest_in_metric(rows.double(), ratios))


def _applied(function: Projection, row: Tensor, key: str) -> Tensor:
    projected = function(row)
    if not isinstance(projected, Tensor) or projected.shape != row.shape:
        found = tuple(projected.shape) if isinstance(projected, Tensor) else projected
        raise DminimaxError(
            f"{key} must return a tensor of shape {tuple(row.shape)}, not {found!r}"
        )
    return projected


def _norms(rows: Tensor) -> Tensor:
    return torch.linalg.vector_norm(rows, dim=-1, keepdim=True)
