"""A user's torch Dataset, or a (train, test) pair of them, as a corpus."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import IterableDataset, TensorDataset

from dminimax.data.corpus import UNLABELLED, Corpus, check_class_count, encode
from dminimax.data.samples import Inputs, Samples, spread
from dminimax.errors import DminimaxError

_PROBES = 256  # items read to confirm a Dataset's `targets`, in place of reading all


@dataclass(frozen=True)
class _Part:
    inputs: Inputs
    annotations: list[list[Any]]
    """Nothing, the labels, or the labels and the groups."""
    bounded: bool


def from_datasets(loaded: Any, origin: str) -> Corpus:
    is_pair = isinstance(loaded, tuple | list) and len(loaded) == 2
    datasets = [each for each in loaded if each is not None] if is_pair else [loaded]
    parts = [_read(dataset, origin) for dataset in datasets]
    train, last = parts[0], parts[-1]
    if (train.inputs.shape[1:], len(train.annotations)) != (
        last.inputs.shape[1:],
        len(last.annotations),
    ):
        raise DminimaxError(
            f"{origin}: training items have {1 + len(train.annotations)} fields and inputs of "
            f"shape {train.inputs.shape[1:]}, but test items have {1 + len(last.annotations)} "
            f"and {last.inputs.shape[1:]}"
        )
    class_names, labels = [UNLABELLED], [np.zeros(part.inputs.shape[0]) for part in parts]
    group_names = None
    if train.annotations:
        class_names, labels = _number([part.annotations[0] for part in parts], origin)
        class_names = _own_names(datasets[0], train.annotations[0], class_names)
    groups: list[Any] = [None] * len(parts)
    if len(train.annotations) == 2:
        group_names, groups = _number([part.annotations[1] for part in parts], origin)
    samples = [Samples(part.inputs, labels[i], groups[i]) for i, part in enumerate(parts)]
    return Corpus(
        origin=origin,
        train=samples[0],
        test=samples[1] if len(samples) == 2 else None,
        class_names=class_names,
        group_names=group_names,
        bounded=all(part.bounded for part in parts),
    )


class _Items:
    """Inputs read from the Dataset at every draw, so that its augmentation stays alive."""

    def __init__(self, dataset: Any, origin: str) -> None:
        self._dataset, self._origin = dataset, origin
        first = _fields(dataset[0])
        self.fields = len(first)
        self.shape = (len(dataset), *_as_input(first[0], f"{origin}, item 0").shape)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return np.stack([self.item(row)[0] for row in rows.tolist()])

    def item(self, row: int) -> tuple[np.ndarray, list[Any]]:
        place = f"{self._origin}, item {row}"
        fields = _fields(self._dataset[row])
        values = _as_input(fields[0], place)
        if (values.shape, len(fields)) != (self.shape[1:], self.fields):
            raise DminimaxError(
                f"{place} has {len(fields)} fields and an input of shape {values.shape}, "
                f"but item 0 has {self.fields} and {self.shape[1:]}"
            )
        return values, [_as_label(value, place) for value in fields[1:]]


def _read(dataset: Any, origin: str) -> _Part:
    _check_indexable(dataset, origin)
    items = _Items(dataset, origin)
    if items.fields > 3:
        raise DminimaxError(
            f"{origin}: an item has {items.fields} fields, but must be an input, "
            "(input, label) or (input, label, group)"
        )
    if type(dataset) is TensorDataset:
        items.item(0)  # checks the kind of its labels
        inputs = _as_input(dataset.tensors[0], origin, batched=True)
        annotations = [column.flatten().tolist() for column in dataset.tensors[1:]]
        return _Part(inputs, annotations, _is_image(inputs[0]) and _in_unit_range(inputs))
    probes = spread(len(dataset), _PROBES)
    probed = _scan(items, probes)
    if items.fields == 1 or len(probes) == len(dataset):
        return probed
    targets = np.asarray(getattr(dataset, "targets", ()))  # torchvision's convention
    if targets.shape == (len(dataset),) and probed.annotations == [targets[probes].tolist()]:
        return _Part(items, [targets.tolist()], probed.bounded)
    return _scan(items, np.arange(len(dataset)))


def _scan(items: _Items, rows: np.ndarray) -> _Part:
    bounded, annotations = True, []
    for row in rows.tolist():
        values, annotation = items.item(row)
        bounded = bounded and _is_image(values) and _in_unit_range(values)
        annotations.append(annotation)
    return _Part(items, [list(column) for column in zip(*annotations, strict=True)], bounded)


def _check_indexable(dataset: Any, origin: str) -> None:
    indexable = hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__")
    if not indexable or isinstance(
        dataset, IterableDataset | str | dict | torch.Tensor | np.ndarray
    ):
        raise DminimaxError(
            f"{origin} must return a Dataset with __len__ and __getitem__, such as "
            f"TensorDataset(inputs, labels), or a (train, test) pair; got {type(dataset).__name__}"
        )
    if not len(dataset):
        raise DminimaxError(f"{origin} returned an empty Dataset")


def _fields(item: Any) -> tuple[Any, ...]:
    return tuple(item) if isinstance(item, tuple | list) else (item,)


def _as_input(value: Any, place: str, *, batched: bool = False) -> np.ndarray:
    if isinstance(value, torch.Tensor):
        value = (value.float() if value.is_floating_point() else value).numpy(force=True)
    elif hasattr(value, "getbands"):  # a PIL image
        value = np.atleast_3d(np.asarray(value)).transpose(2, 0, 1)
    values = np.asarray(value)
    if values.dtype.kind not in "biuf":
        raise DminimaxError(f"{place}: an input must be numbers, not {type(value).__name__}")
    if values.dtype == np.uint8 and values.ndim - batched == 3:
        return np.divide(values, 255, dtype=np.float32)
    values = values.astype(np.float32, copy=False)
    if not np.isfinite(values).all():
        item = f", item {np.argwhere(~np.isfinite(values))[0, 0]}" if batched else ""
        raise DminimaxError(f"{place}{item}: the input holds NaN or infinity")
    return values


def _as_label(value: Any, place: str) -> Any:
    label = value.numpy(force=True) if isinstance(value, torch.Tensor) else np.asarray(value)
    if label.size != 1 or label.dtype.kind not in "biufU":
        raise DminimaxError(f"{place}: a label or group must be one number or name, not {value!r}")
    return label.item()


def _is_image(values: np.ndarray) -> bool:
    return values.ndim == 3


def _in_unit_range(values: np.ndarray) -> bool:
    return bool(values.min() >= 0 and values.max() <= 1)


def _are_indices(labels: list[Any]) -> bool:
    return all(not isinstance(label, str) and label >= 0 and label % 1 == 0 for label in labels)


def _number(parts: list[list[Any]], origin: str) -> tuple[list[str], list[np.ndarray]]:
    """Labels 0, 1, 2, … keep their values, even where some are absent. Others are names."""
    distinct = list(set().union(*parts))
    if any(label != label for label in distinct):
        raise DminimaxError(f"{origin}: a label or group is NaN")
    if not _are_indices(distinct):
        return encode(origin, *parts)
    count = int(max(distinct)) + 1
    check_class_count(origin, count)
    return [str(index) for index in range(count)], [np.array(part) for part in parts]


def _own_names(dataset: Any, labels: list[Any], numbered: list[str]) -> list[str]:
    """The Dataset's `classes`, where it has a name for each of its labels."""
    classes = getattr(dataset, "classes", None)
    if not isinstance(classes, list) or not _are_indices(labels):
        return numbered
    names = [str(name) for name in classes]
    return names if len(set(names)) == len(names) >= len(numbered) else numbered
