"""What the problems have beside their players' parameters, as parts of the state."""

import math
from collections.abc import Mapping
from functools import cache
from typing import Any

from torch import Tensor

from dminimax.comm.registry import Registry
from dminimax.errors import DminimaxError
from dminimax.optim.parameters import checksum
from dminimax.problem import Problem
from dminimax.training.weights import UNUSED_HEAD, copied, norm_of


class Snapshots:
    """A parameter that is frozen at the start is saved only once it has changed. Until then a
    resume builds it anew, and checks by its norm that it is the same."""

    def __init__(self, problems: Mapping[int, Problem], state: Registry) -> None:
        self._problems = problems
        self._frozen = {node: _frozen(problem) for node, problem in problems.items()}
        measure = cache(_checksum_and_norm)  # nodes may share them
        self._at_start = {p: measure(p) for own in self._frozen.values() for p in own.values()}
        state.add_by_node("flags", self._flags, self._set_flags, shared=True)
        state.add_by_node("problem", self.save, self._load, shared=False)

    def _flags(self, node: int) -> dict[str, list[str]]:
        """A problem may change these as it goes."""
        problem = self._problems[node]
        resting = [name for name, module in problem.named_modules() if not module.training]
        return {"frozen": list(_frozen(problem)), "in_eval_mode": resting}

    def _set_flags(self, node: int, flags: Mapping[str, list[str]]) -> None:
        frozen, in_eval_mode = set(flags["frozen"]), set(flags["in_eval_mode"])
        for name, parameter in self._problems[node].named_parameters():
            parameter.requires_grad_(name not in frozen)
        for name, module in self._problems[node].named_modules():
            module.training = name not in in_eval_mode

    def save(self, node: int) -> dict[str, Any]:
        """All that the optimizer does not hold."""
        frozen, first = self._frozen[node], next(iter(self._problems))
        if node == first:
            self._checksum = cache(checksum)
        starts = {name: self._at_start[p] for name, p in frozen.items()}
        norms = {k: norm for k, (own, norm) in starts.items() if self._checksum(frozen[k]) == own}
        state = self._problems[node].state_dict()
        outside = [k for k in state if k in frozen or k.partition(".")[0] not in ("x", "y")]
        return {"state": copied({k: state[k] for k in outside if k not in norms}), "frozen": norms}

    def _load(self, node: int, saved: Mapping[str, Any]) -> None:
        for name, norm in saved["frozen"].items():
            if UNUSED_HEAD in name:
                continue
            own = self._frozen[node].get(name)
            if own is None or not math.isclose(self._at_start[own][1], norm, rel_tol=1e-6):
                raise DminimaxError(
                    f"the frozen parameter {name} is not the one that the run began with; have the "
                    "pretrained weights changed, or is init_from another or missing?"
                )
        self._problems[node].load_state_dict(saved["state"], strict=False)


def _frozen(problem: Problem) -> dict[str, Tensor]:
    parameters = problem.named_parameters(remove_duplicate=False)
    return {name: parameter for name, parameter in parameters if not parameter.requires_grad}


def _checksum_and_norm(parameter: Tensor) -> tuple[int, float]:
    return checksum(parameter), norm_of(parameter)
