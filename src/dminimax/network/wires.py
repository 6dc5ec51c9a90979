"""Narrow formats for rows in transit, and the two passes that go through them.

Whatever the rounding q, z_i ← z_i + Σ_j w_ij (q(z_j) − q(z_i)) keeps the node mean.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

Encoded = Sequence[Tensor]


class Wire:
    """bfloat16, and the interface of the others.

    A block of columns is handled in pieces, each a view [rows, groups, values].
    """

    dtype = torch.bfloat16

    def width(self, columns: int) -> int:
        """Of the message."""
        return columns

    def pieces(self, values: Tensor) -> list[Tensor]:
        return [values[:, None]]

    def message_pieces(self, message: Tensor, columns: int) -> list[Encoded]:
        return [(message[:, None],)]

    def encode(self, values: Tensor) -> Encoded:
        return (values,)

    def decode(self, encoded: Encoded, dtype: torch.dtype) -> Tensor:
        return encoded[0].to(dtype)


class Int8(Wire):
    """A byte a value, then a float32 scale for each group of values."""

    dtype = torch.int8
    _GROUP = 256

    def width(self, columns: int) -> int:
        return 4 * (-(-columns // 4) + self._groups(columns))  # the scales start on a multiple of 4

    def pieces(self, values: Tensor) -> list[Tensor]:
        """The whole groups, and a last short one."""
        edge = values.shape[1] // self._GROUP * self._GROUP
        whole = values[:, :edge].unflatten(1, (edge // self._GROUP, self._GROUP))
        return [piece for piece in (whole, values[:, None, edge:]) if piece.numel()]

    def message_pieces(self, message: Tensor, columns: int) -> list[Encoded]:
        codes = self.pieces(message[:, :columns])
        scales = message[:, -4 * self._groups(columns) :].view(torch.float32).unsqueeze(2)
        scales = torch.from_dlpack(scales)  # torch.compile refuses one storage in two dtypes
        return list(zip(codes, scales.split([piece.shape[1] for piece in codes], 1), strict=True))

    def encode(self, values: Tensor) -> Encoded:
        largest = values.abs().amax(2, keepdim=True)
        scales = (largest / 127).float().clamp(min=torch.finfo(torch.float32).tiny)
        return (values / scales).round_(), scales

    def decode(self, encoded: Encoded, dtype: torch.dtype) -> Tensor:
        return encoded[0].to(dtype).mul_(encoded[1])

    def _groups(self, columns: int) -> int:
        return -(-columns // self._GROUP)


def encode(values: Tensor, residual: Tensor | None, message: Encoded, wire: Wire) -> None:
    """With a `residual` there is error feedback: what one message rounds away joins the next."""
    encoded = wire.encode(values if residual is None else values + residual)
    for target, part in zip(message, encoded, strict=True):
        target.copy_(part)


def decode_and_mix(
    mixed: Tensor,
    values: Tensor,
    residual: Tensor | None,
    own: Encoded,
    theirs: Encoded,
    weights: Tensor,
    wire: Wire,
) -> None:
    """One neighbour's term. The residual is renewed only now, so that a checkpoint may fall
    between sending and mixing."""
    sent = wire.decode(own, values.dtype)
    if residual is not None:
        residual.add_(values - sent)
    mixed.copy_(values.addcmul(wire.decode(theirs, values.dtype) - sent, weights))
