"""How the columns of some parameters, a row for each node, become a message and back.

A message of zeros decodes to zeros, and any node's message decodes on any other. Dropping one
rests on the first, and replacing a message that never came by one's own rests on the second.
"""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from dminimax.comm.storage import with_own_storage

Shapes = Sequence[tuple[int, ...]]
Encoded = Sequence[Tensor]

_GROUP = 128  # values that share a float32 scale
_LEAST_RUN = 2**15  # columns; a shorter one would cost more in calls than it saves
_TINY = torch.finfo(torch.float32).tiny


class Codec:
    """The values as they are, and the interface of the others.

    One is made for tensors of these `shapes`, which lie side by side in `columns` columns. Their
    message has `width` entries of `dtype`, which is by default that of the values.
    """

    dtype: torch.dtype | None = None
    rounding = 0.0  # about the most that it changes a vector, as a share of its norm

    def __init__(self, shapes: Shapes, device: torch.device) -> None:
        self.columns = self.width = sum(map(math.prod, shapes))

    @classmethod
    def covering(cls, shapes: Shapes, device: torch.device) -> list["Codec"]:
        """As few as serve these tensors, in order: each costs its own kernel calls."""
        return [cls(shapes, device)]

    def view(self, values: Tensor) -> Tensor:
        """As `pack` takes them: [rows, groups, values]."""
        return values[:, None]

    def parts(self, message: Tensor) -> Encoded:
        """Views, which cost more to make than to keep."""
        return [self.view(message)]

    def pack(self, values: Tensor, message: Encoded) -> None:
        message[0].copy_(values)

    def unpack(self, message: Encoded, like: Tensor) -> Tensor:
        return message[0].to(like.dtype)


class BFloat16(Codec):
    dtype, rounding = torch.bfloat16, 2**-8


class Int8(Codec):
    """The values' codes, and then a scale for each group.

    A group ends where its tensor does, or a small bias would be rounded away beside its weight.
    Where all groups are whole, they are a view. Elsewhere an index gives each column's group,
    which is slower, but serves any number of tensors in one call.
    """

    dtype, rounding = torch.int8, 2**-6

    def __init__(self, shapes: Shapes, device: torch.device) -> None:
        super().__init__(shapes, device)
        sizes = map(math.prod, shapes)
        lengths = [min(_GROUP, size - start) for size in sizes for start in range(0, size, _GROUP)]
        self._groups = len(lengths)
        self.width = 4 * (-(-self.columns // 4) + self._groups)  # scales start on a multiple of 4
        self._group_of: Tensor | None = None
        if min(lengths) < _GROUP:
            self._group_of = torch.repeat_interleave(torch.tensor(lengths, device="cpu")).to(device)

    @classmethod
    def covering(cls, shapes: Shapes, device: torch.device) -> list[Codec]:
        """One for each long run of whole groups, and one for all that lies between two."""
        sizes = map(math.prod, shapes)
        parts = [part for size in sizes for part in (size - size % _GROUP, size % _GROUP) if part]
        runs = [list(run) for _, run in itertools.groupby(parts, lambda part: part >= _GROUP)]
        joined = itertools.groupby(runs, lambda run: run[0] >= _GROUP and sum(run) >= _LEAST_RUN)
        return [cls([(part,) for run in each for part in run], device) for _, each in joined]

    def view(self, values: Tensor) -> Tensor:
        return values.unflatten(1, (self._groups if self._group_of is None else 1, -1))

    def parts(self, message: Tensor) -> Encoded:
        scales = message[:, -4 * self._groups :].view(torch.float32)
        scales = with_own_storage(scales)  # torch.compile refuses one storage in two dtypes
        return self.view(message[:, : self.columns]), self.view(scales)

    def pack(self, values: Tensor, message: Encoded) -> None:
        values = values.to(torch.promote_types(values.dtype, torch.float32))
        if self._group_of is None:
            largest = values.abs().amax(2, keepdim=True)
        else:
            largest = values.new_zeros(message[1].shape)
            largest.scatter_reduce_(2, self._group_of.expand_as(values), values.abs(), "amax")
        scales = (largest / 127).float().clamp_(min=_TINY)
        message[0].copy_((values / self._spread(scales)).round_())
        message[1].copy_(scales)

    def unpack(self, message: Encoded, like: Tensor) -> Tensor:
        codes = message[0].to(torch.promote_types(like.dtype, torch.float32))
        return codes.mul_(self._spread(message[1])).to(like.dtype)

    def _spread(self, scales: Tensor) -> Tensor:
        if self._group_of is None:
            return scales
        return scales.gather(2, self._group_of.expand(len(scales), 1, -1))


WIRES: dict[str, type[Codec]] = {"exact": Codec, "bfloat16": BFloat16, "int8": Int8}
