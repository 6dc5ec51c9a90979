"""Narrow formats for rows in transit.

Whatever the rounding q, z_i ← z_i + Σ_j w_ij (q(z_j) − q(z_i)) keeps the node mean.
"""

import torch
from torch import Tensor


class Wire:
    """How one block of columns is written into a message and read back."""

    dtype: torch.dtype

    def width(self, columns: int) -> int:
        return columns

    def encode(self, values: Tensor, message: Tensor) -> None:
        message.copy_(values)

    def decode(self, message: Tensor, values: Tensor) -> None:
        values.copy_(message)


class BFloat16(Wire):
    dtype = torch.bfloat16


class Int8(Wire):
    """A byte a value, then a float32 scale for each group of values."""

    dtype = torch.int8
    _GROUP = 256

    def width(self, columns: int) -> int:
        return 4 * (-(-columns // 4) + self._groups(columns))  # the scales start on a multiple of 4

    def encode(self, values: Tensor, message: Tensor) -> None:
        """Overwrites `values`."""
        for groups, codes, scales in self._parts(values, message):
            largest = torch.maximum(groups.amax(2, keepdim=True), -groups.amin(2, keepdim=True))
            scales.copy_(largest.div_(127).clamp_(min=torch.finfo(torch.float32).tiny))
            codes.copy_(groups.div_(scales).round_())

    def decode(self, message: Tensor, values: Tensor) -> None:
        for groups, codes, scales in self._parts(values, message):
            groups.copy_(codes).mul_(scales)

    def _groups(self, columns: int) -> int:
        return -(-columns // self._GROUP)

    def _parts(self, values: Tensor, message: Tensor) -> list[tuple[Tensor, Tensor, Tensor]]:
        """The whole groups, and a last short one, as [rows, groups, values]."""
        rows, columns = values.shape
        scales = message[:, -4 * self._groups(columns) :].view(torch.float32).unsqueeze(2)
        whole, rest = divmod(columns, self._GROUP)
        edge = whole * self._GROUP
        parts = []
        if whole:
            shape = (rows, whole, self._GROUP)
            parts.append(
                (values[:, :edge].view(shape), message[:, :edge].view(shape), scales[:, :whole])
            )
        if rest:
            parts.append((values[:, None, edge:], message[:, None, edge:columns], scales[:, -1:]))
        return parts
