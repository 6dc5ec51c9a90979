"""What the problems without data share: each is a quadratic form in z = (x, y)."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn

from dminimax.errors import OptionError
from dminimax.problem import Problem


@dataclass(frozen=True)
class Coefficients:
    """Every node's f_i = ½ zᵀ H_i z + g_iᵀ z, in float64. x is z's first `dim_x` entries."""

    hessians: Tensor
    slopes: Tensor
    dim_x: int

    @cached_property
    def phi(self) -> tuple[Tensor, Tensor] | None:
        """(M, c) with ∇Φ(x) = M x + c, or None where f is linear in y."""
        hessian, slope, d = self.hessians.mean(0), self.slopes.mean(0), self.dim_x
        if not hessian[d:, d:].any():
            return None
        response = torch.linalg.solve(hessian[d:, d:], hessian[d:, :d]).T
        return hessian[:d, :d] - response @ hessian[d:, :d], slope[:d] - response @ slope[d:]


class QuadraticForm(Problem):
    """One node's row of the coefficients, from z = 0, with Gaussian noise on its gradient."""

    batchable = True
    hessian: Tensor
    slope: Tensor

    def __init__(self, coefficients: Coefficients, node: int, *, noise_std: float = 0.0) -> None:
        super().__init__()
        nodes, dimension = coefficients.slopes.shape
        if node not in range(nodes):
            raise OptionError(f"node must be from 0 to {nodes - 1}, not {node!r}")
        self._coefficients = coefficients
        self._noise_std = noise_std
        self.x = nn.Parameter(torch.zeros(coefficients.dim_x))
        self.y = nn.Parameter(torch.zeros(dimension - coefficients.dim_x))
        self.register_buffer("hessian", coefficients.hessians[node].to(self.x, copy=True))
        self.register_buffer("slope", coefficients.slopes[node].to(self.x, copy=True))

    def loss(self, batch: Tensor | None) -> Tensor:
        z = torch.cat([self.x, self.y])
        slope = self.slope if batch is None else self.slope + batch
        return z @ (self.hessian @ z / 2 + slope)

    def noise(self) -> Tensor | None:
        return self._noise_std * torch.randn_like(self.slope) if self._noise_std else None

    def phi_gradient(self) -> Tensor | None:
        if self._coefficients.phi is None:
            return None
        matrix, constant = self._coefficients.phi
        return (matrix @ self.x.detach().to(matrix) + constant).to(self.x)
