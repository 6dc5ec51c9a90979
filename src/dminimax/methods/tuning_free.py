"""The stepsize rule of `auto`. docs/methods.md derives it."""

from dataclasses import dataclass

import torch
from torch import Tensor

from dminimax.methods.gradient import Gradient, Gradients, squared_norms
from dminimax.methods.rules import ScalarRule
from dminimax.methods.workspace import PLAYERS, Update, Workspace

GAIN = 3.0
FIRST_REACH = 1e-4
LEAST_COUNT = 0.1
MOST_GROWTH = 4.0


@dataclass
class _History:
    """One player's record on each node, as [m, 1] columns. The first three are gossiped."""

    reach: Tensor  # the farthest it has been from its start
    peak: Tensor  # the largest squared gradient norm
    count: Tensor  # steps so far, each counted by its squared norm over the peak
    distance: Tensor  # from the start, before the last step
    stride: Tensor  # the length of the last step


class TuningFree(ScalarRule):
    """The stepsize is GAIN · reach/√peak · count^−e, with D-AdaST's exponents and coupling.

    reach/√peak has the units of a stepsize, and count has none, so no scale is built in.
    """

    name = "auto"

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.exponents = {"x": 0.6, "y": 0.4}
        self._workspace = workspace
        self._starts = {name: workspace.vector("start", name) for name in PLAYERS}
        shared, local = workspace.scalars("accumulators", 6), workspace.scalars("last_steps", 4)
        self._histories = {
            name: _History(*own_shared.split(1, 1), *own_local.split(1, 1))
            for name, own_shared, own_local in zip(
                PLAYERS, shared.chunk(2, 1), local.chunk(2, 1), strict=True
            )
        }
        self._channel = workspace.channel("accumulators", shared, [slice(None)], "scalars")

    def observe(self, gradients: Gradients) -> None:
        def record(*_: object) -> None:
            for name, gradient in gradients.items():
                self._record(self._histories[name], gradient.norm_sq, self._distance(name))

        self._channel.start(record)
        self._channel.finish()

    def update(self, name: str, gradient: Gradient, lr: float) -> Update:
        stride = abs(lr) * self.stepsize(name) * gradient.norm_sq.sqrt()
        self._histories[name].stride.copy_(stride.nan_to_num_(0, 0, 0))
        return super().update(name, gradient, lr)

    def stepsize(self, name: str) -> Tensor:
        history = self._histories[name]
        decay = self.accumulator(name).pow(-self.exponents[name])
        return GAIN * history.reach * history.peak.rsqrt() * decay

    def accumulator(self, name: str) -> Tensor:
        count = self._histories["y"].count.clamp(min=1)
        return torch.maximum(count, self._histories["x"].count) if name == "x" else count

    def _distance(self, name: str) -> Tensor:
        player, counters = self._workspace.players[name], self._workspace.counters
        if not counters[f"started_{name}"]:
            counters[f"started_{name}"] = 1
            self._starts[name].copy_(player.rows)
            size = squared_norms(player.split(player.rows)).sqrt()
            self._histories[name].reach.copy_(FIRST_REACH * (1 + size))
        start = self._starts[name]
        return squared_norms(player.rows[:, b] - start[:, b] for b in player.blocks).sqrt()

    @staticmethod
    def _record(history: _History, norm_sq: Tensor, distance: Tensor) -> None:
        # The share of the last step that led no farther from the start: 0 on a straight descent,
        # and near 1 when the iterates circle or shake.
        waste = (1 - (distance - history.distance) / history.stride).clamp_(0, 1)
        waste.masked_fill_(history.stride == 0, 0)
        # A gradient that grows while steps are wasted is an instability, not a steeper slope.
        growth = (norm_sq / history.peak).nan_to_num_(1).clamp_(1, MOST_GROWTH)
        torch.maximum(history.peak, norm_sq, out=history.peak)
        share = (norm_sq / history.peak).nan_to_num_(0)
        history.count.mul_(growth.pow_(waste)).add_(torch.maximum(share, LEAST_COUNT * waste))
        torch.maximum(history.reach, distance, out=history.reach)
        history.distance.copy_(distance)
