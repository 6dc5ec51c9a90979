"""The stepsize rule of `auto`."""

import torch
from torch import Tensor

from dminimax.methods.gradient import Gradients, squared_norms
from dminimax.methods.rules import ScalarRule
from dminimax.methods.workspace import Workspace


class TuningFree(ScalarRule):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.exponents = {"x": 0.6, "y": 0.4}
        self._workspace = workspace
        self._starts = {name: workspace.vector("start", name) for name in workspace.players}
        state = workspace.scalars("accumulators", 4)
        self._mx, self._my, self._reach, self._unit = state.split(1, dim=1)
        self._channel = workspace.channel("accumulators", state, [slice(None)], "scalars")

    def observe(self, gradients: Gradients) -> None:
        def accumulate(*_: object) -> None:
            players = self._workspace.players
            for name, gradient in gradients.items():
                (self._mx if name == "x" else self._my).add_(gradient.norm_sq)
            if not self._workspace.counters["started"]:
                self._workspace.counters["started"] = 1
                for name, player in players.items():
                    self._starts[name].copy_(player.rows)
                self._reach.copy_(1e-4 * (1 + squared_norms([players["x"].rows]).sqrt()))
                self._unit.copy_(torch.maximum(self._mx, self._my))
            moved = squared_norms(p.rows - self._starts[n] for n, p in players.items()).sqrt()
            self._reach.copy_(torch.maximum(self._reach, moved))

        self._channel.start(accumulate)
        self._channel.finish()

    def stepsize(self, name: str) -> Tensor:
        ratio = self.accumulator(name) / self._unit
        return self._reach * self._unit**-0.5 * ratio ** -self.exponents[name]

    def accumulator(self, name: str) -> Tensor:
        return torch.maximum(self._my, self._mx if name == "x" else self._unit)
