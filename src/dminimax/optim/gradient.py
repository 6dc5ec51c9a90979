"""A player's gradient for every hosted node, and the guard that keeps it finite."""

import math
import warnings
from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from dminimax.optim.parameters import FlatParameters
from dminimax.optim.state import MethodState

MOST_BAD_STEPS = 10
_MOST_HALVINGS = 48


class Gradient:
    """`is_local` is false where it has come from other nodes too, or is kept as state. It
    `is_spare` if nothing needs it after the move, so that an optimizer may write to it."""

    def __init__(
        self,
        player: FlatParameters,
        spans: Sequence[Tensor],
        *,
        is_local: bool = True,
        is_spare: bool = False,
    ) -> None:
        self.player, self.spans, self.is_local = player, spans, is_local
        self.is_spare = is_local or is_spare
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
                tensor = tensor.add(player.rows[:, span.columns], alpha=decay)
            spans.append(tensor)
        return self._with(spans).without_frozen()

    def without_frozen(self) -> "Gradient":
        if not (frozen := self.player.frozen_columns()):
            return self
        spans = list(self.spans)
        for number, span in enumerate(self.player.spans):
            first = span.columns.start
            if own := [each for each in frozen if first <= each.start < span.columns.stop]:
                spans[number] = spans[number].clone()
            for columns in own:
                spans[number][:, columns.start - first : columns.stop - first] = 0
        return self._with(spans)

    def _with(self, spans: Sequence[Tensor]) -> "Gradient":
        return Gradient(self.player, spans, is_local=self.is_local)


Gradients = dict[str, Gradient]
"""By player. A player that does not move now has no entry."""


class Guard:
    """A bad gradient counts as zero, which keeps the trackers' invariants; the node gossips on.

    The events are recorded on the device, and read only when metrics are.

    A GradScaler overflows until it has found its `scale`, so its overflows count only once that is
    down to 1. After `unscale_` it is not known, so they count once it has had time to get there.
    """

    def __init__(self, state: MethodState) -> None:
        self._counters = state.counters
        record = state.keep("bad_gradients", state.scalars(4))
        self.skipped, self.failed_at, self._streak_start, self._streak_end = record.unbind(1)
        self._warned = self.is_scaled = False
        self.scale: Tensor | None = None

    def screen(self, gradients: Gradients) -> None:
        first, *others = (gradient.norm_sq for gradient in gradients.values())
        self.norms_sq = norms = sum(others, first)
        step = self._counters["steps"]
        if norms.is_cpu:  # looking costs nothing here, and spares a pass over the gradient
            if math.isfinite(norms.sum()):
                return
            if not self._warned and not self.is_scaled:
                self._warned = True
                message = f"a gradient was not finite at step {step}; it is skipped"
                warnings.warn(message, stacklevel=1)
        bad = ~norms.isfinite()
        for gradient in gradients.values():
            for tensor in (*gradient.spans, gradient.norm_sq):
                tensor.masked_fill_(bad, 0)
        self._record(bad[:, 0], step)

    def _record(self, bad: Tensor, step: float) -> None:
        self.skipped += bad
        patience = MOST_BAD_STEPS
        if self.scale is not None:
            bad = bad & (self.scale <= 1)
        elif self.is_scaled:
            patience += _MOST_HALVINGS
        self._streak_start.masked_fill_(bad & (self._streak_end < step), step)
        self._streak_end.masked_fill_(bad, step + 1)
        too_long = bad & (self._streak_end - self._streak_start >= patience)
        self.failed_at += self._streak_start * (too_long & (self.failed_at == 0))


def _squared_norms(block: Tensor) -> Tensor:
    if block.element_size() < 4:
        block = block.float()
    if len(block) == 1:  # one pass and no temporary
        return torch.dot(block[0], block[0]).view(1, 1)
    return block.square().sum(1, keepdim=True)
