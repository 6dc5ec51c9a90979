"""Keeps one node's non-finite gradient from reaching the others."""

import math
import warnings

import torch

from dminimax.methods.gradient import Gradients
from dminimax.methods.workspace import Workspace

MOST_BAD_STEPS = 10


class Guard:
    """A bad gradient counts as zero, which keeps the trackers' invariants; the node gossips on.

    The events are recorded on the device, and read only when metrics are.
    """

    def __init__(self, workspace: Workspace) -> None:
        self._counters = workspace.counters
        record = workspace.scalars("bad_gradients", 4)
        self.skipped, self.failed_at, self._streak_start, self._streak_end = record.unbind(1)
        self._warned = False

    def screen(self, gradients: Gradients) -> None:
        first, *others = (gradient.norm_sq for gradient in gradients.values())
        norms = sum(others, first)
        if norms.is_cpu:  # looking costs nothing here, and spares a pass over the gradient
            if math.isfinite(norms.sum()):
                return
            self._warn()
        bad = ~norms.isfinite()
        for gradient in gradients.values():
            for tensor in (*gradient.blocks, gradient.norm_sq):
                tensor.masked_fill_(bad, 0)
        self._record(bad[:, 0], self._counters["steps"])

    def _record(self, bad: torch.Tensor, step: int) -> None:
        self.skipped += bad
        self._streak_start.masked_fill_(bad & (self._streak_end < step), step)
        self._streak_end.masked_fill_(bad, step + 1)
        too_long = self._streak_end - self._streak_start >= MOST_BAD_STEPS
        self.failed_at += self._streak_start * (too_long & (self.failed_at == 0))

    def _warn(self) -> None:
        if not self._warned:
            self._warned = True
            step = self._counters["steps"]
            warnings.warn(f"a gradient was not finite at step {step}; it is skipped", stacklevel=1)
