"""Stepsize rules with one stepsize for each node and player."""

import torch
from torch import Tensor

from dminimax.methods.gradient import Gradient, Gradients
from dminimax.methods.workspace import PLAYERS, Update, Workspace


class Rule:
    """The constant rule, and the interface of the others. Per-node values are [m, 1] columns."""

    name = "constant"  # a key of `stepsizes` tables, and stored in checkpoints

    def __init__(self, workspace: Workspace) -> None:
        self.exponents = {"x": 0.0, "y": 0.0}
        rows = workspace.players["x"].rows
        self._ones = torch.ones(len(rows), 1, dtype=torch.float64, device=rows.device)

    def observe(self, gradients: Gradients) -> None:
        """Take in the gradients that the next move will follow."""

    def finish(self) -> None:
        """Complete an exchange that travelled with the parameters."""

    def update(self, name: str, gradient: Gradient, lr: float) -> Update:
        """Adds the step to a block of the player; `lr` is negative for descent."""
        return lambda index, block: block.add_(gradient.blocks[index], alpha=lr)

    def stepsize(self, name: str) -> Tensor:
        """The stepsize as a multiple of lr."""
        return self._ones

    def accumulator(self, name: str) -> Tensor:
        """What the stepsize is a power of."""
        return self._ones


class ScalarRule(Rule):
    def update(self, name: str, gradient: Gradient, lr: float) -> Update:
        rates = finite(lr * self.stepsize(name), gradient.blocks[0].dtype)
        return lambda index, block: block.addcmul_(gradient.blocks[index], rates)


class AdaGradNorm(ScalarRule):
    """m ← m + ‖g‖², mixed if `tracked`; x steps by max(m_x, m_y)^−α and y by m_y^−β."""

    name = "adagradnorm"

    def __init__(
        self,
        workspace: Workspace,
        *,
        alpha: float,
        beta: float,
        init: float,
        couple: bool,
        tracked: bool,
        one_round: bool,
    ) -> None:
        super().__init__(workspace)
        self.exponents = {"x": alpha, "y": beta}
        self._couple, self._one_round = couple, one_round
        self._unfinished = False
        sums = workspace.scalars("accumulators", 2, init)
        self._sums = dict(zip(PLAYERS, sums.split(1, dim=1), strict=True))
        self._channel = workspace.channel(
            "accumulators", sums, [slice(None)], "scalars", shared=tracked
        )

    def observe(self, gradients: Gradients) -> None:
        def accumulate(*_: object) -> None:
            for name, gradient in gradients.items():
                self._sums[name].add_(gradient.norm_sq)

        self._channel.start(accumulate)
        self._unfinished = True
        if not self._one_round:
            self.finish()

    def finish(self) -> None:
        if self._unfinished:  # a look-ahead follows the same gradients a second time
            self._unfinished = False
            self._channel.finish()

    def stepsize(self, name: str) -> Tensor:
        return self.accumulator(name).pow(-self.exponents[name])

    def accumulator(self, name: str) -> Tensor:
        if name == "x" and self._couple:
            return torch.maximum(self._sums["x"], self._sums["y"])
        return self._sums[name]


def finite(rates: Tensor, dtype: torch.dtype) -> Tensor:
    """An empty accumulator gives an infinite stepsize to a zero gradient: that is no step."""
    return rates.to(torch.promote_types(dtype, torch.float32)).nan_to_num_(0, 0, 0)
