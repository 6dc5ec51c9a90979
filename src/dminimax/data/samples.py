"""Labelled samples, and subsets of them that share the inputs' storage."""

import random
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from numpy.typing import ArrayLike

from dminimax.settings.options import (
    Count,
    checked,
)
from dminimax.settings.randomness import seed_globals

Batch = tuple[torch.Tensor, ...]
"""(inputs, labels), or (inputs, labels, groups) when the data has a group column."""


class Inputs(Protocol):
    """An array, or something that reads rows on demand. Bytes are pixels: 255 stands for 1."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray: ...


class Samples:
    """Sample i has the input `inputs[rows[i]]`, the class `labels[i]` and the group `groups[i]`."""

    def __init__(
        self,
        inputs: Inputs,
        labels: ArrayLike,
        groups: ArrayLike | None = None,
        rows: np.ndarray | None = None,
    ) -> None:
        self.inputs = inputs
        self.labels = np.asarray(labels, dtype=np.int64)
        self.groups = None if groups is None else np.asarray(groups, dtype=np.int64)
        self.rows = np.arange(len(self.labels)) if rows is None else rows
        self.shape = tuple(inputs.shape[1:])
        self.streamed = not isinstance(inputs, np.ndarray)

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, indices: ArrayLike, *, key: tuple[int | str, ...] = ()) -> Batch:
        """The samples at these positions. `key` seeds a Dataset's random augmentation."""
        indices = np.asarray(indices, dtype=np.int64)
        inputs = self._read(self.rows[indices], key)
        if inputs.dtype == np.uint8:
            inputs = np.divide(inputs, 255, dtype=np.float32)
        batch = torch.from_numpy(inputs), torch.from_numpy(self.labels[indices])
        return batch if self.groups is None else (*batch, torch.from_numpy(self.groups[indices]))

    @checked
    def batches(self, batch_size: Count, *, limit: int | None = None) -> Iterable[Batch]:
        """One pass in order, repeatable. `limit` keeps a fixed, evenly spread subset."""
        return _Batches(self, spread(len(self), limit), batch_size)

    def subset(self, indices: np.ndarray) -> "Samples":
        groups = None if self.groups is None else self.groups[indices]
        return Samples(self.inputs, self.labels[indices], groups, self.rows[indices])

    def _read(self, rows: np.ndarray, key: tuple[int | str, ...]) -> np.ndarray:
        if not self.streamed:
            return self.inputs[rows]
        if not len(rows):
            return np.empty((0, *self.shape), np.float32)
        with borrowed_generators("read", *key, int(rows[0])):
            return self.inputs[rows]


@dataclass(frozen=True)
class _Batches:
    samples: Samples
    indices: np.ndarray
    batch_size: int

    def __iter__(self) -> Iterator[Batch]:
        for start in range(0, len(self.indices), self.batch_size):
            yield self.samples.take(self.indices[start : start + self.batch_size])


def spread(count: int, limit: int | None) -> np.ndarray:
    """At most `limit` of range(count), one from each of that many equal stretches."""
    if limit is None or limit >= count:
        return np.arange(count)
    edges = np.arange(limit + 1) * count // max(limit, 1)
    # A constant stride would see one class only, in data whose classes take turns.
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])


@contextmanager
def borrowed_generators(*key: int | str) -> Iterator[None]:
    """Seed the global generators for users' data code, and put them back afterwards."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    devices = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(devices):
        seed_globals(*key)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)
