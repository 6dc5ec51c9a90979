"""A player's gradient, or an estimate of it, for every hosted node."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import torch
from torch import Tensor


class Gradient:
    def __init__(self, blocks: Sequence[Tensor]) -> None:
        self.blocks = blocks

    @cached_property
    def norm_sq(self) -> Tensor:
        return squared_norms(self.blocks)


Gradients = dict[str, Gradient]
"""By player. A player that does not move now has no entry."""


def squared_norms(blocks: Iterable[Tensor]) -> Tensor:
    """Each row's squared norm over all blocks, as a float64 column."""
    parts = [_squared_norms(block) for block in blocks]
    if len(parts) == 1:
        return parts[0].double()
    return torch.cat(parts, dim=1).sum(1, keepdim=True, dtype=torch.float64)


def _squared_norms(block: Tensor) -> Tensor:
    if block.element_size() < 4:
        block = block.float()
    if len(block) == 1:  # one pass and no temporary
        return torch.dot(block[0], block[0]).view(1, 1)
    return block.square().sum(1, keepdim=True)
