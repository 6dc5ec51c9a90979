"""Keeping a player in its sets, by projections in the metric of its own stepsizes."""

import warnings

import torch
from torch import Tensor

from dminimax.errors import DminimaxError
from dminimax.optim.gradient import Gradient
from dminimax.optim.rule_runner import RuleRunner
from dminimax.optim.torch_runner import TorchRunner
from dminimax.sets import ConvexSet, Projection, project_rows


class Constraints:
    """One set for the whole player, or one for each of some of its groups."""

    def __init__(self, runner: RuleRunner | TorchRunner, whole: Projection | None) -> None:
        self.gradient: Gradient  # of the move under way, on which a stepsize may depend
        self._runner, self._player = runner, runner.player
        self._has_one_stepsize, name = runner.method.has_one_stepsize, runner.player.name
        sets = [
            (f"project in {name}'s group {number}", each, self._player.group_columns(number))
            for number, each in enumerate(group.get("project") for group in self._player.groups)
            if each is not None
        ]
        if whole is not None and sets:
            raise DminimaxError(
                f"{name} has both project_{name} and a group's set, and one projection would undo "
                "the other; give each group its own"
            )
        if whole is not None:
            sets = [(f"project_{name}", whole, slice(0, self._player.size))]
        self._sets = [(key, each, own) for key, each, own in sets if own.stop > own.start]
        for key, projection, _ in self._sets:
            self._check(key, projection)

    def __bool__(self) -> bool:
        return bool(self._sets)

    def project(self) -> None:
        for key, projection, columns in self._sets:
            needs_metric = isinstance(projection, ConvexSet) and projection.needs_metric
            stepsizes = self._stepsizes(columns) if needs_metric else None
            project_rows(projection, self._player.rows[:, columns], stepsizes, key)

    def _stepsizes(self, columns: slice) -> Tensor | None:
        """None where they are all the same."""
        spans = [s for s in self._player.spans if columns.start <= s.columns.start < columns.stop]
        rates = [float(self._player.groups[span.group]["lr"]) for span in spans]
        if len(set(rates)) == 1 and self._has_one_stepsize:
            return None
        stepsizes = torch.ones_like(self._player.rows[:, columns], dtype=torch.float64)
        stepsizes *= self._runner.stepsizes(columns, self.gradient)
        if len(set(rates)) > 1:  # so the set is the whole player's
            for span, rate in zip(spans, rates, strict=True):
                stepsizes[:, span.columns] *= rate
        return stepsizes

    def _check(self, key: str, projection: Projection) -> None:
        method, knows_metric = self._runner.method.name, self._runner.method.knows_metric
        if not isinstance(projection, ConvexSet):
            if not (self._has_one_stepsize and knows_metric) and self._player.size > 1:
                warnings.warn(
                    f"{key} is a function, and {method} has a stepsize for each coordinate. That "
                    "is right only if the function treats each coordinate alone, as a clamp does; "
                    "for a ball or a simplex, use dminimax.sets",
                    stacklevel=1,
                )
        elif projection.needs_metric and not knows_metric:
            raise DminimaxError(
                f"{key} cannot be a {type(projection).__name__} under {method}: its stepsizes are "
                "not known, and a projection that ignores them converges to the wrong point. Give "
                f"{self._player.name} SGD, Adam or one of dminimax.methods, or use a Box"
            )
