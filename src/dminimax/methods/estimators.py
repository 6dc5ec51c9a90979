"""Gradient estimators. Each wraps a source of gradients and is one itself."""

from collections.abc import Callable
from functools import partial

from torch import Tensor

from dminimax.methods.gradient import Gradient, Gradients
from dminimax.methods.oracle import Oracle
from dminimax.methods.workspace import Workspace

Estimator = Callable[[str], Gradients]


class Separate:
    """A sample for each player, as in the paper, at twice the cost."""

    def __init__(self, source: Estimator) -> None:
        self._source = source

    def __call__(self, players: str) -> Gradients:
        return {name: self._source(name)[name] for name in players}


class Tracked:
    """s ← W(s + g − g_previous), so that mean(s) = mean(g) and each s approaches that mean."""

    def __init__(self, source: Estimator, workspace: Workspace) -> None:
        self._source = source
        self._trackers, self._previous, self._channels = {}, {}, {}
        for name, player in workspace.players.items():
            tracker = workspace.vector("tracker", name)
            self._trackers[name] = player.split(tracker)
            self._previous[name] = player.split(workspace.vector("previous_gradient", name))
            self._channels[name] = workspace.channel(
                f"tracker_{name}", tracker, player.blocks, "signed"
            )

    def __call__(self, players: str) -> Gradients:
        for name, gradient in self._source(players).items():
            self._channels[name].start(partial(self._renew, self._previous[name], gradient))
        for name in players:
            self._channels[name].finish()
        return {name: Gradient(self._trackers[name]) for name in players}

    @staticmethod
    def _renew(previous: list[Tensor], gradient: Gradient, index: int, tracker: Tensor) -> None:
        # The change is formed first: rounding errors in the tracker's mean never fade.
        tracker.sub_(previous[index].sub_(gradient.blocks[index]))
        previous[index].copy_(gradient.blocks[index])


class VarianceReduced:
    """u ← g(z; ξ) + (1 − b)(u − g(z_previous; ξ)), with both gradients on one sample ξ."""

    def __init__(self, oracle: Oracle, workspace: Workspace, b: float) -> None:
        self._oracle, self._workspace, self._memory = oracle, workspace, 1 - b
        self._estimates, self._points = {}, {}
        for name, player in workspace.players.items():
            self._estimates[name] = player.split(workspace.vector("estimate", name))
            self._points[name] = workspace.vector("previous_point", name)

    def __call__(self, players: str) -> Gradients:
        for name, gradient in self._oracle(players).items():
            for estimate, block in zip(self._estimates[name], gradient.blocks, strict=True):
                estimate.mul_(self._memory).add_(block)
        self._swap_points()
        try:
            if self._workspace.counters["steps"] > 1:
                for name, gradient in self._oracle(players, same_sample=True).items():
                    for estimate, block in zip(self._estimates[name], gradient.blocks, strict=True):
                        estimate.sub_(block, alpha=self._memory)
        finally:
            for name, player in self._workspace.players.items():
                player.rows.copy_(self._points[name])
        return {name: Gradient(self._estimates[name]) for name in players}

    def _swap_points(self) -> None:
        for name, player in self._workspace.players.items():
            for here, there in zip(
                player.split(player.rows), player.split(self._points[name]), strict=True
            ):
                held = here.clone()
                here.copy_(there)
                there.copy_(held)
