"""Schedules: which gradients a step evaluates, and in which order the players move."""

import math
from typing import Protocol

from torch import Tensor

from dminimax.methods.gradient import Gradients
from dminimax.methods.workspace import Workspace


class Mover(Protocol):
    workspace: Workspace
    players: str

    def move(self, players: str) -> None:
        """Estimate these players' gradients, adapt the stepsizes, and follow them."""

    def direction(self, players: str) -> Gradients:
        """The first half of `move`."""

    def follow(self, gradients: Gradients) -> None:
        """The second half: step, mix and project."""


class Simultaneous:
    name = "simultaneous"  # stored in checkpoints

    def __init__(self, mover: Mover) -> None:
        self._mover = mover

    def step(self) -> None:
        self._mover.move(self._mover.players)


class Alternating(Simultaneous):
    """y moves `critic_steps` times, then x once."""

    name = "alternating"

    def __init__(self, mover: Mover, *, critic_steps: int) -> None:
        super().__init__(mover)
        self._critic_steps = critic_steps

    def step(self) -> None:
        for _ in range(self._y_moves() if "y" in self._mover.players else 0):
            self._mover.move("y")
        self._mover.move("x")

    def _y_moves(self) -> int:
        return self._critic_steps


class Nested(Alternating):
    """y moves ⌈κ·k⌉ times before x's k-th move, up to `critic_steps`.

    The count depends on the step alone, or nodes would disagree on the number of exchanges.
    """

    name = "nested"

    def __init__(self, mover: Mover, *, kappa: float, critic_steps: int) -> None:
        super().__init__(mover, critic_steps=critic_steps)
        self._kappa = kappa

    def _y_moves(self) -> int:
        wanted = self._kappa * self._mover.workspace.counters["steps"]
        return min(self._critic_steps, math.ceil(wanted * (1 - 1e-12)))  # 0.1 × 30 is just above 3


class _WithAnchor(Simultaneous):
    def __init__(self, mover: Mover) -> None:
        super().__init__(mover)
        workspace = mover.workspace
        self._pairs: list[tuple[Tensor, Tensor]] = [
            (player.rows, workspace.vector("anchor", name))
            for name, player in workspace.players.items()
        ]

    def _drop_anchor(self) -> None:
        for rows, anchor in self._pairs:
            anchor.copy_(rows)

    def _return_to_anchor(self) -> None:
        for rows, anchor in self._pairs:
            rows.copy_(anchor)


class Extragradient(_WithAnchor):
    """Look ahead with one gradient, then move from the starting point with the one found there."""

    name = "extragradient"

    def step(self) -> None:
        self._drop_anchor()
        with self._mover.workspace.same_round():
            self._mover.move(self._mover.players)
        gradients = self._mover.direction(self._mover.players)
        self._return_to_anchor()
        self._mover.follow(gradients)


class Optimistic(_WithAnchor):
    """Extragradient that looks ahead with the previous gradient, so one evaluation a step.

    Between steps the model holds the look-ahead point, where the next gradient is wanted.
    """

    name = "optimistic"

    def step(self) -> None:
        gradients = self._mover.direction(self._mover.players)
        if self._mover.workspace.counters["steps"] > 1:
            self._return_to_anchor()
        self._mover.follow(gradients)
        self._drop_anchor()
        with self._mover.workspace.same_round():
            self._mover.follow(gradients)
