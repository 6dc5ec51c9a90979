"""The source of raw gradients: the user's closure, or the backward pass already done."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from dminimax.methods.gradient import Gradient, Gradients
from dminimax.methods.guard import Guard
from dminimax.methods.workspace import Workspace


@dataclass(frozen=True)
class Request:
    """What a closure's call is for. A closure may ignore it, and reuse its batch."""

    players: str = "xy"
    """Whose gradient is wanted: "x", "y" or "xy"."""

    same_sample: bool = False
    """Whether this call must use the batch and the randomness of the one before."""


class Oracle:
    def __init__(self, workspace: Workspace) -> None:
        self.guard = Guard(workspace)
        self.request = Request()
        self.results: list[Any] = []
        self._workspace = workspace
        self._closure: Callable[[], Any] | None = None

    def begin(self, closure: Callable[[], Any] | None) -> None:
        self._closure, self.results = closure, []

    def __call__(self, players: str, *, same_sample: bool = False) -> Gradients:
        if self._closure is not None:
            self._call(self._closure, Request(players, same_sample))
        self._workspace.counters["gradient_calls"] += 1
        gradients = {name: Gradient(self._workspace.players[name].gradient()) for name in players}
        self.guard.screen(gradients)
        return gradients

    def _call(self, closure: Callable[[], Any], request: Request) -> None:
        if self.results:  # the earlier gradient may still be in use, and must not be written to
            for player in self._workspace.players.values():
                player.clear_gradient()
        self.request = request
        try:
            with torch.enable_grad():
                self.results.append(closure())
        finally:
            self.request = Request()
