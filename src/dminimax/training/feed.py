"""From drawn samples to the batch that a problem's loss gets, on the run's device."""

import dataclasses
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from dminimax.data.samples import Key, Samples, spread
from dminimax.errors import DminimaxError, first_line
from dminimax.problem import Problem
from dminimax.problems.supervised import Supervised


class Feed:
    def __init__(self, problem: Problem, device: torch.device, dtype: torch.dtype) -> None:
        self._collate, self.device, self._dtype = problem.collate, device, dtype
        self._looks_up = any(
            isinstance(m, nn.Embedding | nn.EmbeddingBag) for m in problem.modules()
        )
        self._scales_targets = isinstance(problem, Supervised)

    def place(self, drawn: Any) -> Any:
        """`drawn` is a list of items if the problem has a `collate`, and otherwise a batch."""
        if self._collate is not None:
            return _each_tensor(_collated(self._collate, drawn), self._moved)
        if isinstance(drawn, tuple) and isinstance(drawn[0], Tensor) and not self._looks_up:
            drawn = (drawn[0] if drawn[0].is_floating_point() else drawn[0].float(), *drawn[1:])
        placed = _each_tensor(drawn, self._converted)
        if self._scales_targets and isinstance(drawn, tuple):  # float32 may round their spread away
            return placed[0], self._moved(drawn[1]), *placed[2:]
        return placed

    def batches(
        self, parts: Iterable[Samples], size: int, limit: int | None = None
    ) -> "PlacedBatches":
        """One pass in order. `limit` keeps a fixed, evenly spread subset of each part."""
        return PlacedBatches(self, list(parts), size, limit)

    def read(self, samples: Samples, indices: Any, key: Key = ()) -> Any:
        take = samples.take if self._collate is None else samples.items
        return self.place(take(indices, key=key))

    def _moved(self, value: Any) -> Any:
        return value.to(self.device)

    def _converted(self, tensor: Tensor) -> Tensor:
        dtype = self._dtype if tensor.is_floating_point() else None
        return tensor.to(self.device, dtype, non_blocking=True)


@dataclasses.dataclass(frozen=True)
class PlacedBatches:
    """They can be gone through more than once."""

    feed: Feed
    parts: list[Samples]
    size: int
    limit: int | None

    def __iter__(self) -> Iterator[Any]:
        return (batch for _, batch in self.with_sizes())

    def with_sizes(self) -> Iterator[tuple[int, Any]]:
        for samples in self.parts:
            chosen = spread(len(samples), self.limit)
            for start in range(0, len(chosen), self.size):
                indices = chosen[start : start + self.size]
                yield len(indices), self.feed.read(samples, indices)


def _collated(collate: Callable[..., Any], items: list[Any]) -> Any:
    try:
        return collate(items)
    except DminimaxError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        frame = frames[min(1, len(frames) - 1)]
        raise DminimaxError(
            f"the problem's collate cannot make a batch of these items: {type(error).__name__}: "
            f"{first_line(error)} ({frame.filename}, line {frame.lineno})"
        ) from error


def _each_tensor(value: Any, change: Callable[[Any], Any]) -> Any:
    if hasattr(value, "to"):  # a tensor, or a container that moves itself, as a tokenizer's does
        return change(value)
    if isinstance(value, dict):
        changed = value.copy()
        changed.update({key: _each_tensor(each, change) for key, each in value.items()})
        return changed
    if isinstance(value, tuple | list):
        parts = [_each_tensor(each, change) for each in value]
        return type(value)(*parts) if hasattr(value, "_fields") else type(value)(parts)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in dataclasses.fields(value) if field.init]
        return dataclasses.replace(
            value, **{n: _each_tensor(getattr(value, n), change) for n in names}
        )
    if isinstance(value, Mapping):
        return {key: _each_tensor(each, change) for key, each in value.items()}
    return value
