"""Stepsize rules with a stepsize for each coordinate."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from dminimax.methods.gradient import Gradient, Gradients
from dminimax.methods.rules import Rule, finite
from dminimax.methods.workspace import Update, Workspace


class _Coordinatewise(Rule):
    """Accumulators v of g⊙g, mixed if `tracked`.

    With `couple`, x's step shrinks by ψ = (Σv_x / max(Σv_x, Σv_y))^α, so that y leads.
    """

    def __init__(
        self,
        workspace: Workspace,
        *,
        alpha: float,
        beta: float,
        couple: bool,
        tracked: bool,
        track_every: int,
        init: float = 0.0,
        one_round: bool = False,
    ) -> None:
        super().__init__(workspace)
        self.exponents = {"x": alpha, "y": beta}
        self._couple, self._one_round = couple, one_round
        self._unfinished: list[str] = []
        self._squares, self._blocks, self._channels = {}, {}, {}
        for name, player in workspace.players.items():
            squares = self._squares[name] = workspace.vector("accumulator", name, init)
            self._blocks[name] = player.split(squares)
            self._channels[name] = workspace.channel(
                f"accumulator_{name}",
                squares,
                player.blocks,
                "non-negative",
                shared=tracked,
                every=track_every,
            )

    def observe(self, gradients: Gradients) -> None:
        for name, gradient in gradients.items():
            self._channels[name].start(partial(self._accumulate, name, gradient))
        self._unfinished = list(gradients)
        if not self._one_round:
            self.finish()

    def finish(self) -> None:
        for name in self._unfinished:
            self._channels[name].finish()
        self._unfinished = []

    def accumulator(self, name: str) -> Tensor:
        if name == "x" and self._couple:
            return torch.maximum(self._sum("x"), self._sum("y"))
        return self._sum(name)

    def stepsize(self, name: str) -> Tensor:
        """That of a coordinate whose accumulator is the mean one."""
        mean = self._sum(name) / self._squares[name].shape[1]
        return self._coupling(name) * mean.pow(-self.exponents[name])

    def _accumulate(self, name: str, gradient: Gradient, index: int, squares: Tensor) -> None:
        raise NotImplementedError

    def _sum(self, name: str) -> Tensor:
        return self._squares[name].sum(1, keepdim=True).double()

    def _coupling(self, name: str) -> Tensor:
        if name == "y" or not self._couple or not self._blocks["y"]:
            return self._ones
        share = (self._sum("x") / self._sum("y")).nan_to_num_(1.0).clamp_(max=1.0)
        return share.pow_(self.exponents["x"])


class AdaGrad(_Coordinatewise):
    """v ← v + g⊙g, and the step is ψ·v^−e·g, with e = α for x and β for y."""

    name = "adagrad"

    def update(self, name: str, gradient: Gradient, lr: float) -> Update:
        rates = finite(lr * self._coupling(name), self._squares[name].dtype)

        def add_step(index: int, block: Tensor) -> None:
            scaled = _power(self._blocks[name][index], -self.exponents[name])
            block.addcmul_(scaled.mul_(gradient.blocks[index]), rates)

        return add_step

    def _accumulate(self, name: str, gradient: Gradient, index: int, squares: Tensor) -> None:
        squares.addcmul_(gradient.blocks[index], gradient.blocks[index])


class Adam(_Coordinatewise):
    """The step is ψ·(m/(1 − β₁ᵗ)) / (v^e/√(1 − β₂ᵗ) + eps). The momentum m stays local."""

    name = "adam"

    def __init__(
        self, workspace: Workspace, *, betas: tuple[float, float], eps: float, **options: Any
    ) -> None:
        super().__init__(workspace, **options)
        self._betas, self._eps, self._counters = betas, eps, workspace.counters
        self._momenta = {
            name: player.split(workspace.vector("momentum", name))
            for name, player in workspace.players.items()
        }

    def observe(self, gradients: Gradients) -> None:
        self._counters.update(f"adam_steps_{name}" for name in gradients)
        super().observe(gradients)

    def update(self, name: str, gradient: Gradient, lr: float) -> Update:
        first, second = self._corrections(name)
        rates = finite(lr * second / first * self._coupling(name), self._squares[name].dtype)

        def add_step(index: int, block: Tensor) -> None:
            scale = _power(self._blocks[name][index], self.exponents[name]).add_(self._eps * second)
            block.addcmul_(torch.div(self._momenta[name][index], scale, out=scale), rates)

        return add_step

    def stepsize(self, name: str) -> Tensor:
        return super().stepsize(name) * self._corrections(name)[1]

    def _accumulate(self, name: str, gradient: Gradient, index: int, squares: Tensor) -> None:
        block = gradient.blocks[index].to(squares.dtype)
        self._momenta[name][index].lerp_(block, 1 - self._betas[0])
        squares.mul_(self._betas[1]).addcmul_(block, block, value=1 - self._betas[1])

    def _corrections(self, name: str) -> tuple[float, float]:
        steps = self._counters[f"adam_steps_{name}"]
        return 1 - self._betas[0] ** steps, (1 - self._betas[1] ** steps) ** 0.5


def _power(squares: Tensor, exponent: float) -> Tensor:
    """Finite at zero, and through exp2 and log2, which a CPU does several times faster than pow."""
    floored = squares.clamp(min=torch.finfo(squares.dtype).tiny)
    return floored.sqrt_() if exponent == 0.5 else floored.log2_().mul_(exponent).exp2_()
