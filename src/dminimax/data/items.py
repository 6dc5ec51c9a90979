"""A Dataset whose items are not (array, label) pairs of one shape: dicts, or ragged sequences."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch.utils.data import default_collate

from dminimax.data.samples import Key, Samples
from dminimax.errors import DminimaxError, first_line
from dminimax.problem import GROUP_KEY, LABEL_KEYS

_ADVICE = "Give the problem a collate(samples) method that makes a batch of them"


@dataclass(frozen=True)
class Items:
    shape: tuple[int, ...]
    fields: list[Any]
    """Where an item has its label, and then its group, if it has them."""
    fault: str | None
    """Why the items cannot simply be stacked, if that is so."""

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        raise TypeError("these items have no separate inputs")


class ItemSamples(Samples):
    """A batch has the form of an item, with the labels and groups numbered as they always are."""

    inputs: Items

    def take(self, indices: ArrayLike, *, key: Key = ()) -> Any:
        if self.inputs.fault is not None:
            raise DminimaxError(f"{self.inputs.fault}. {_ADVICE}")
        try:
            stacked = default_collate([_as_tensors(item) for item in self.items(indices, key=key)])
        except (RuntimeError, TypeError, KeyError) as error:
            cause = first_line(error)
            raise DminimaxError(f"the items cannot be collated: {cause}. {_ADVICE}") from error
        batch: Any = list(stacked) if isinstance(stacked, tuple) else stacked
        annotations = self._annotations(np.asarray(indices, dtype=np.int64))
        for field, values in zip(self.inputs.fields, annotations, strict=False):
            batch[field] = values
        if self.node is not None and len(self.inputs.fields) == 1:
            is_list = isinstance(batch, list)
            batch = [*batch, annotations[1]] if is_list else {**batch, GROUP_KEY: annotations[1]}
        return tuple(batch) if isinstance(batch, list) else batch


def scan(dataset: Any, origin: str, site: str | None) -> tuple[Items, list[list[Any]], list[Any]]:
    """One pass, for the items' labels and groups, their sites, and whether they are alike."""
    first = dataset[0]
    fields, outline, fault = _annotated_fields(first), _outline(first), None
    if site is not None and not (isinstance(first, Mapping) and site in first):
        raise DminimaxError(f"partition.column: the items of {origin} have no key {site!r}")
    columns: dict[Any, list[Any]] = {field: [] for field in fields}
    sites = []
    for row in range(len(dataset)):
        item = dataset[row]
        if fault is None and _outline(item) != outline:
            fault = (
                f"{origin}: the items cannot be collated, as item {row} has the shapes "
                f"{_outline(item)} and item 0 has {outline}"
            )
        own = _annotated_fields(item)
        for field, values in columns.items():
            values.append(scalar(item[field]) if field in own else None)
        sites += [] if site is None else [scalar(item[site])]
    fields = fields[: next((i for i, f in enumerate(fields) if None in columns[f]), None)]
    shape = () if fault else _input_shape(first, [*fields, site])
    return Items((len(dataset), *shape), fields, fault), [columns[f] for f in fields], sites


def scalar(value: Any) -> Any:
    """The one number or name that this is, or None."""
    if isinstance(value, torch.Tensor | np.ndarray | np.generic):
        value = value.item() if np.prod(value.shape) == 1 else None
    return value if isinstance(value, bool | int | float | str) else None


def _annotated_fields(item: Any) -> list[Any]:
    fields: list[Any] = []
    if isinstance(item, Mapping):
        fields = [key for key in LABEL_KEYS if key in item][:1]
        fields += [GROUP_KEY] * bool(fields and GROUP_KEY in item)
    elif isinstance(item, tuple | list) and len(item) in (2, 3) and not _is_sequence(item):
        fields = list(range(1, len(item)))
    return fields[: next((i for i, f in enumerate(fields) if scalar(item[f]) is None), None)]


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(each, int | float) for each in value)


def _as_tensors(value: Any) -> Any:
    """torch's own collation would turn a list of numbers inside out."""
    if isinstance(value, Mapping):
        return {key: _as_tensors(each) for key, each in value.items()}
    if _is_sequence(value):
        return torch.tensor(value)
    if hasattr(value, "getbands"):  # a PIL image
        return torch.from_numpy(np.atleast_3d(np.array(value))).permute(2, 0, 1) / 255
    return tuple(map(_as_tensors, value)) if isinstance(value, tuple | list) else value


def _outline(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _outline(each) for key, each in value.items()}
    if _is_sequence(value):
        return [len(value)]
    if hasattr(value, "getbands"):
        return [len(value.getbands()), value.height, value.width]
    if isinstance(value, tuple | list):
        return tuple(map(_outline, value))
    return list(getattr(value, "shape", ()))


def _input_shape(item: Any, others: list[Any]) -> tuple[int, ...]:
    """Of the first field that is an input."""
    outline = _outline(item)
    while not isinstance(outline, list):
        inputs = outline if isinstance(outline, tuple) else [*outline.values()]
        if isinstance(outline, dict):
            inputs = [each for key, each in outline.items() if key not in others]
        outline = next((each for each in inputs if each), [])
    return tuple(outline)
