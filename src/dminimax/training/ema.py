"""An exponential moving average of the trained parameters."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor

from dminimax.problem import Problem
from dminimax.training.weights import copied


class MovingAverage:
    """Each node averages its own, so the nodes' mean is the moving average of their mean."""

    def __init__(self, decay: float, problems: Mapping[int, Problem]) -> None:
        self.values: dict[int, dict[str, Tensor]] = {node: {} for node in problems}
        self._decay = decay
        self._parameters = {node: dict(each.named_parameters()) for node, each in problems.items()}

    @torch.no_grad()
    def update(self) -> None:
        """As in torch's AveragedModel, a parameter's first update copies it."""
        for node, values in self.values.items():
            for name, parameter in self._parameters[node].items():
                if name in values:
                    values[name].lerp_(parameter, 1 - self._decay)
                elif parameter.requires_grad:
                    values[name] = parameter.detach().clone()

    def save(self, node: int) -> dict[str, Tensor]:
        return copied(self.values[node])

    def load(self, node: int, saved: Mapping[str, Tensor]) -> None:
        own = self._parameters[node]
        self.values[node] = {name: value.to(own[name], copy=True) for name, value in saved.items()}

    @contextmanager
    def swapped_in(self) -> Iterator[None]:
        self._swap()
        try:
            yield
        finally:
            self._swap()

    @torch.no_grad()
    def _swap(self) -> None:
        for node, values in self.values.items():
            for name, value in values.items():
                parameter = self._parameters[node][name]
                values[name] = parameter.detach().clone()
                parameter.copy_(value)
