"""A method at work: estimator → stepsize → mix → project."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch

from dminimax.errors import DminimaxError
from dminimax.methods.estimators import Estimator, Separate, Tracked, VarianceReduced
from dminimax.methods.gradient import Gradients
from dminimax.methods.method import Method
from dminimax.methods.oracle import Oracle
from dminimax.methods.workspace import Gossip, Workspace
from dminimax.player import Player
from dminimax.sets import Projection, project_rows

_SIGNS = {"x": -1.0, "y": 1.0}


class Engine:
    def __init__(
        self,
        method: Method,
        players: Mapping[str, Player],
        gossip: Gossip,
        project_y: Projection | None,
    ) -> None:
        self.workspace = Workspace(players, gossip)
        self.players = "xy" if players["y"].size else "x"
        self.oracle = Oracle(self.workspace)
        self.rule = method.rule(self.workspace)
        self._method = method
        self._estimator = self._make_estimator(method)
        self._schedule = method.schedule(self)
        self._rates: Mapping[str, float] = {}
        projections = {"y": project_y and partial(project_rows, project_y, players["y"].rows)}
        self._channels = {
            name: self.workspace.channel(
                name, player.rows, player.blocks, "player", project=projections.get(name)
            )
            for name, player in players.items()
        }

    def step(self, rates: Mapping[str, float], closure: Callable[[], Any] | None) -> Any:
        if closure is None and self._method.needs_closure:
            raise DminimaxError(
                f"{self._method.name}, as set up here, evaluates more than once a step: call "
                "step(closure), with a closure that zeroes the gradients and calls backward"
            )
        self._rates = rates
        self.workspace.counters["steps"] += 1
        self.oracle.begin(closure)
        self._schedule.step()
        return self.oracle.results[0] if self.oracle.results else None

    def move(self, players: str) -> None:
        self.follow(self.direction(players))

    def direction(self, players: str) -> Gradients:
        gradients = self._estimator(players)
        self.rule.observe(gradients)
        return gradients

    def follow(self, gradients: Gradients) -> None:
        # y first: it is usually the smaller, and should not queue behind x on the wire.
        names = sorted(gradients, reverse=True)
        for name in names:
            lr = _SIGNS[name] * self._rates[name]
            self._channels[name].start(self.rule.update(name, gradients[name], lr))
        self.rule.finish()
        for name in names:
            self._channels[name].finish()
            # So that autograd refuses a graph from before the move, as after any optimizer's step.
            torch.autograd.graph.increment_version(self.workspace.players[name].parameters)

    def _make_estimator(self, method: Method) -> Estimator:
        estimator: Estimator = self.oracle
        if method.variance_reduction is not None:
            estimator = VarianceReduced(self.oracle, self.workspace, method.variance_reduction)
        if method.separate_samples:
            estimator = Separate(estimator)
        return Tracked(estimator, self.workspace) if method.gradient_tracking else estimator
