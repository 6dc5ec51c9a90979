"""Keeping a player in its sets, by projections in the metric of its own stepsizes."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from dminimax.errors import DminimaxError
from dminimax.optim.gradient import Gradient
from dminimax.optim.parameters import FlatParameters
from dminimax.optim.players import Group
from dminimax.optim.rule_runner import RuleRunner
from dminimax.optim.torch_runner import TorchRunner
from dminimax.sets import ConvexSet, Projection, project_rows


class _Constraint(NamedTuple):
    key: str
    projection: Projection
    columns: slice


class Constraints:
    """One set for the whole player, or one for each of some of its groups."""

    def __init__(
        self,
        player: FlatParameters,
        whole: Projection | None,
        groups: Sequence[Group],
        runner: RuleRunner | TorchRunner,
        method: str,
    ) -> None:
        self.gradient: Gradient  # of the move under way, on which a stepsize may depend
        self._player, self._groups, self._runner = player, groups, runner
        name = player.name
        constraints = [
            _Constraint(f"project in {name}'s group {number}", each, player.group_columns(number))
            for number, each in enumerate(group.get("project") for group in groups)
            if each is not None
        ]
        if whole is not None and constraints:
            raise DminimaxError(
                f"{name} has both project_{name} and a group's set, and one projection would undo "
                "the other; give each group its own"
            )
        if whole is not None:
            constraints = [_Constraint(f"project_{name}", whole, slice(0, player.size))]
        self._constraints = [c for c in constraints if c.columns.stop > c.columns.start]
        for constraint in self._constraints:
            self._check(constraint, method)

    def __bool__(self) -> bool:
        return bool(self._constraints)

    def project(self) -> None:
        for key, projection, columns in self._constraints:
            needs_metric = isinstance(projection, ConvexSet) and projection.needs_metric
            stepsizes = self._stepsizes(columns) if needs_metric else None
            project_rows(projection, self._player.rows[:, columns], stepsizes, key)

    def _stepsizes(self, columns: slice) -> Tensor | None:
        """None where they are all the same."""
        spans = [s for s in self._player.spans if columns.start <= s.columns.start < columns.stop]
        rates = [float(self._groups[span.group]["lr"]) for span in spans]
        if len(set(rates)) == 1 and self._runner.has_one_stepsize:
            return None
        stepsizes = torch.ones_like(self._player.rows[:, columns], dtype=torch.float64)
        stepsizes *= self._runner.stepsizes(columns, self.gradient)
        if len(set(rates)) > 1:  # so the set is the whole player's
            for span, rate in zip(spans, rates, strict=True):
                stepsizes[:, span.columns] *= rate
        return stepsizes

    def _check(self, constraint: _Constraint, method: str) -> None:
        key, projection, _ = constraint
        runner = self._runner
        if not isinstance(projection, ConvexSet):
            if not (runner.has_one_stepsize and runner.knows_metric) and self._player.size > 1:
                warnings.warn(
                    f"{key} is a function, and {method} has a stepsize for each coordinate. That "
                    "is right only if the function treats each coordinate alone, as a clamp does; "
                    "for a ball or a simplex, use dminimax.sets",
                    stacklevel=1,
                )
        elif projection.needs_metric and not runner.knows_metric:
            raise DminimaxError(
                f"{key} cannot be a {type(projection).__name__} under {method}: its stepsizes are "
                "not known, and a projection that ignores them converges to the wrong point. Give "
                f"{self._player.name} SGD, Adam or one of dminimax.methods, or use a Box"
            )
