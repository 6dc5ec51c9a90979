"""Labelled samples, and subsets of them that share the inputs' storage."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import ArrayLike
from typing_extensions import Self

from dminimax.settings.randomness import seed_globals

Key = tuple[int | str, ...]
_ANNOTATIONS = ("labels", "groups", "targets", "sites", "rows")


class Inputs(Protocol):
    """An array, or something that reads rows on demand. Bytes are pixels: 255 stands for 1."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray | dict[str, np.ndarray]: ...


@dataclass(eq=False)
class Samples:
    """Sample i has the input `inputs[rows[i]]`, the class `labels[i]` and the group `groups[i]`.

    Without labels all are of one class. In regression, `targets[i]` takes its place in a batch.
    """

    inputs: Inputs
    labels: Any = None
    groups: Any = None
    rows: Any = None
    targets: Any = None
    sites: Any = None
    """The values of the column that the partition follows."""
    node: int | None = None
    """If it is set, it takes the place of the groups in a batch."""
    dataset: Any = field(default=None, repr=False)
    """The user's own, whose items go to a problem's `collate` as they are."""

    def __post_init__(self) -> None:
        labels = np.zeros(self.inputs.shape[0]) if self.labels is None else self.labels
        self.labels = np.asarray(labels, dtype=np.int64)
        self.groups = None if self.groups is None else np.asarray(self.groups, dtype=np.int64)
        self.rows = np.arange(len(self.labels)) if self.rows is None else self.rows

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.inputs.shape[1:])

    @property
    def streamed(self) -> bool:
        return not getattr(self.inputs, "in_memory", isinstance(self.inputs, np.ndarray))

    def take(self, indices: ArrayLike, *, key: Key = ()) -> Any:
        """(inputs, labels), and then the groups if there are any. `key` seeds an augmentation."""
        indices = np.asarray(indices, dtype=np.int64)
        inputs = self._read(self.rows[indices], key)
        if isinstance(inputs, dict):
            tensors = {name: torch.from_numpy(values) for name, values in inputs.items()}
            return tensors, *self._annotations(indices)
        if inputs.dtype == np.uint8:
            inputs = np.divide(inputs, 255, dtype=np.float32)
        return torch.from_numpy(inputs), *self._annotations(indices)

    def items(self, indices: ArrayLike, *, key: Key = ()) -> list[Any]:
        """The same samples one by one."""
        if self.dataset is None:
            inputs, *annotations = self.take(indices, key=key)
            if isinstance(inputs, dict):
                columns = zip(*inputs.values(), strict=True)
                inputs = [dict(zip(inputs, values, strict=True)) for values in columns]
            return list(zip(inputs, *annotations, strict=True))
        rows = self.rows[np.asarray(indices, dtype=np.int64)].tolist()
        with borrowed_generators("read", *key, rows[0]):
            return [self.dataset[row] for row in rows]

    def subset(self, indices: np.ndarray) -> Self:
        kept = {name: getattr(self, name) for name in _ANNOTATIONS}
        return replace(self, **{n: each[indices] for n, each in kept.items() if each is not None})

    def share(self, place: int, count: int) -> Self:
        return self.subset(np.arange(place, len(self), count))

    def _annotations(self, indices: np.ndarray) -> list[torch.Tensor]:
        groups = self.groups if self.node is None else np.broadcast_to(self.node, len(self))
        columns = (self.labels if self.targets is None else self.targets, groups)
        return [torch.from_numpy(column[indices]) for column in columns if column is not None]

    def _read(self, rows: np.ndarray, key: Key) -> np.ndarray | dict[str, np.ndarray]:
        if not self.streamed:
            return self.inputs[rows]
        if not len(rows):
            return np.empty((0, *self.shape), np.float32)
        with borrowed_generators("read", *key, int(rows[0])):
            return self.inputs[rows]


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
