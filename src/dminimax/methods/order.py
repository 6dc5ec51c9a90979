"""Orders: which gradients a step evaluates, and when each player moves."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Protocol

from dminimax.methods.method import Method
from dminimax.settings.options import Positive


class Nestable(Method):
    """With `kappa`, y moves ⌈κ·k⌉ times before x's k-th move, up to `critic_steps`."""

    kappa: Positive | None = None

    def y_moves(self, step: int) -> int:
        if self.kappa is None:
            return self.critic_steps
        due = self.kappa * step * (1 - 1e-12)  # 0.1 × 30 is just above 3
        return min(self.critic_steps, math.ceil(due))

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"kappa": self.kappa}


class Game(Protocol):
    """All that an order knows of the executor."""

    method: Method
    players: str

    @property
    def steps(self) -> int:
        """This one included."""

    def observe(self, players: str) -> Any:
        """Estimate these players' gradients here, and let the rules adapt to them."""

    def move(self, gradients: Any) -> None:
        """Step along them, mix and project."""

    def looking_ahead(self) -> AbstractContextManager[None]:
        """Moves inside do not advance the graph, so that the real ones see its whole cycle."""

    def drop_anchor(self) -> None: ...
    def return_to_anchor(self) -> None: ...


def simultaneous(game: Game) -> None:
    game.move(game.observe(game.players))


def alternating(game: Game) -> None:
    """y moves as often as the method says, then x once."""
    moves = game.method.y_moves(game.steps) if "y" in game.players else 0
    for player in "y" * moves + "x":
        game.move(game.observe(player))


def extragradient(game: Game) -> None:
    """Look ahead with one gradient, then move from the starting point with the one found there."""
    game.drop_anchor()
    with game.looking_ahead():
        game.move(game.observe(game.players))
    gradients = game.observe(game.players)
    game.return_to_anchor()
    game.move(gradients)


def optimistic(game: Game) -> None:
    """Extragradient that looks ahead with the previous gradient, so one evaluation a step.

    Between steps the model holds the look-ahead point, where the next gradient is wanted.
    """
    gradients = game.observe(game.players)
    if game.steps > 1:
        game.return_to_anchor()
    game.move(gradients)
    game.drop_anchor()
    with game.looking_ahead():
        game.move(gradients)


ORDERS: dict[str, Callable[[Game], None]] = {
    order.__name__: order for order in (simultaneous, alternating, extragradient, optimistic)
}
ANCHORED = ("extragradient", "optimistic")
