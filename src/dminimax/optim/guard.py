"""Keeps one node's non-finite gradient from reaching the others."""

import math
import warnings

from torch import Tensor

from dminimax.optim.gradient import Gradients
from dminimax.optim.state import MethodState

MOST_BAD_STEPS = 10
_MOST_HALVINGS = 48


class Guard:
    """A bad gradient counts as zero, which keeps the trackers' invariants; the node gossips on.

    The events are recorded on the device, and read only when metrics are.
    """

    def __init__(self, state: MethodState) -> None:
        self._counters = state.counters
        record = state.keep("bad_gradients", state.scalars(4))
        self.skipped, self.failed_at, self._streak_start, self._streak_end = record.unbind(1)
        self._warned = False
        self._is_scaled = False
        self._scale: Tensor | None = None

    def expect_overflows(self, is_scaled: bool, scale: Tensor | None) -> None:
        """A GradScaler overflows until it has found its scale, which is no sign of divergence.

        Its overflows count once the scale is down to 1. After `unscale_` the scale is not known,
        so they count once it has had the time to get there.
        """
        self._is_scaled, self._scale = is_scaled, scale

    def screen(self, gradients: Gradients) -> None:
        first, *others = (gradient.norm_sq for gradient in gradients.values())
        norms = sum(others, first)
        if norms.is_cpu:  # looking costs nothing here, and spares a pass over the gradient
            if math.isfinite(norms.sum()):
                return
            self._warn()
        bad = ~norms.isfinite()
        for gradient in gradients.values():
            for tensor in (*gradient.spans, gradient.norm_sq):
                tensor.masked_fill_(bad, 0)
        self._record(bad[:, 0], self._counters["steps"])

    def _record(self, bad: Tensor, step: float) -> None:
        self.skipped += bad
        patience = MOST_BAD_STEPS
        if self._scale is not None:
            bad = bad & (self._scale <= 1)
        elif self._is_scaled:
            patience += _MOST_HALVINGS
        self._streak_start.masked_fill_(bad & (self._streak_end < step), step)
        self._streak_end.masked_fill_(bad, step + 1)
        too_long = bad & (self._streak_end - self._streak_start >= patience)
        self.failed_at += self._streak_start * (too_long & (self.failed_at == 0))

    def _warn(self) -> None:
        if not self._warned and not self._is_scaled:
            self._warned = True
            step = self._counters["steps"]
            warnings.warn(f"a gradient was not finite at step {step}; it is skipped", stacklevel=1)
