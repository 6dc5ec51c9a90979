"""A player's gradient, or an estimate of it, for every hosted node."""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from dminimax.optim.parameters import FlatParameters


class Gradient:
    """`is_local` is false where it has come from other nodes too, or is kept as state."""

    def __init__(
        self, player: FlatParameters, spans: Sequence[Tensor], *, is_local: bool = True
    ) -> None:
        self.player, self.spans, self.is_local = player, spans, is_local
        self.blocks: list[Tensor] = []
        for span, tensor in zip(player.spans, spans, strict=True):
            widths = [block.stop - block.start for block in span.blocks]
            self.blocks += [tensor] if len(widths) == 1 else tensor.split(widths, 1)

    @cached_property
    def norm_sq(self) -> Tensor:
        """Each row's squared norm, as a float64 column."""
        parts = [_squared_norms(block) for block in self.blocks]
        if len(parts) == 1:
            return parts[0].double()
        return torch.cat(parts, dim=1).sum(1, keepdim=True, dtype=torch.float64)

    def clipped(self, longest: float) -> "Gradient":
        factors = (longest / self.norm_sq.sqrt()).clamp_(max=1).to(self.spans[0].dtype)
        return self._with([tensor * factors for tensor in self.spans])

    def decayed(self, decays: Sequence[float]) -> "Gradient":
        """Plus each group's multiple of the point. What is frozen by now is left alone."""
        player, spans = self.player, []
        for span, tensor in zip(player.spans, self.spans, strict=True):
            if decay := decays[span.group]:
                point, first = player.rows[:, span.columns], span.columns.start
                tensor = tensor.add(point, alpha=decay)
                for index in span.members:
                    if not player.holders[0][index].requires_grad:
                        tensor[:, player.edges[index] - first : player.edges[index + 1] - first] = 0
            spans.append(tensor)
        return self._with(spans)

    def _with(self, spans: Sequence[Tensor]) -> "Gradient":
        return Gradient(self.player, spans, is_local=self.is_local)


Gradients = dict[str, Gradient]
"""By player. A player that does not move now has no entry."""


def _squared_norms(block: Tensor) -> Tensor:
    if block.element_size() < 4:
        block = block.float()
    if len(block) == 1:  # one pass and no temporary
        return torch.dot(block[0], block[0]).view(1, 1)
    return block.square().sum(1, keepdim=True)
