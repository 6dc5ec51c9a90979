"""What a problem keeps beside its players, and `after_step` alone changes, is shared.

Such state, as a teacher network or a ramp, follows from the step and the model, so a joiner needs
it. All else there is the site's own: a loss or `prepare` may have filled it from the site's data.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from torch import Tensor

from dminimax.comm.registry import Part, Registry
from dminimax.optim.parameters import checksum
from dminimax.problem import Problem
from dminimax.training.weights import copied


class TimedState:
    """Make it once the problem is prepared."""

    def __init__(self, problem: Problem, state: Registry) -> None:
        self._problem, self._is_timed = problem, type(problem).after_step is not Problem.after_step
        self._at_start = {name: checksum(tensor) for name, tensor in self._tensors().items()}
        self._writers: dict[str, str] = {}
        state.add("writers", lambda: dict(self._writers), self._writers.update, shared=False)
        state.parts.append(Part(self._save, self._load, is_shared=True, is_saved=False))

    @contextmanager
    def noting(self, writer: str) -> Iterator[None]:
        """What the "loss" or "after_step" writes to inside."""
        before = self._stamps()
        yield
        for name, stamp in self._stamps().items():
            if stamp != before.get(name) and self._writers.get(name) != "loss":
                self._writers[name] = writer

    def _stamps(self) -> dict[str, tuple[int, int]]:
        return {name: (each._version, each.data_ptr()) for name, each in self._tensors().items()}

    def _tensors(self) -> dict[str, Tensor]:
        """The optimizer has the players' buffers, and the parameters that train."""
        if not self._is_timed:
            return {}
        frozen = {n: each for n, each in self._problem.named_parameters() if not each.requires_grad}
        buffers = self._problem.named_buffers()
        own = {n: each for n, each in buffers if n.partition(".")[0] not in ("x", "y")}
        return {name: each for name, each in (frozen | own).items() if not each.is_sparse}

    def _save(self) -> dict[str, Any]:
        """A write through `.data` leaves no stamp, so values are compared too."""
        chosen = {
            name: tensor
            for name, tensor in self._tensors().items()
            if name in self._at_start and self._writers.get(name) != "loss"
            if name in self._writers or checksum(tensor) != self._at_start[name]
        }
        return {"timed": copied(chosen), "timed_from": {n: self._at_start[n] for n in chosen}}

    def _load(self, state: Mapping[str, Any]) -> None:
        """What began with another value here was never common to the sites."""
        for name, tensor in self._tensors().items():
            if name in state["timed"] and state["timed_from"][name] == self._at_start.get(name):
                tensor.data.copy_(state["timed"][name])
                self._writers.setdefault(name, "after_step")
