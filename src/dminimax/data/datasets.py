"""A user's torch Dataset, or a (train, test) pair of them, as a corpus."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch.utils.data import IterableDataset, TensorDataset

from dminimax.data.corpus import UNLABELLED, Corpus, Task
from dminimax.data.items import Items, ItemSamples, scan
from dminimax.data.names import are_measurements, check_class_count, encode, name_of, positions
from dminimax.data.samples import Inputs, Samples, spread
from dminimax.errors import DminimaxError

_PROBES = 256  # items read to confirm a Dataset's `targets`, in place of reading all


@dataclass(frozen=True)
class _Part:
    inputs: Inputs
    annotations: list[list[Any]]
    """Nothing, the labels, or the labels and the groups."""
    bounded: bool = False
    sites: list[Any] = field(default_factory=list)


class _Irregular(DminimaxError):
    """The items are not arrays of one shape, with at most a label and a group."""


def from_datasets(
    loaded: Any, origin: str, task: Task | None = None, site: str | None = None
) -> Corpus:
    """Without a `task`, labels are classes unless they take many fractional values."""
    is_pair = isinstance(loaded, tuple | list) and len(loaded) == 2
    datasets = [each for each in loaded if each is not None] if is_pair else [loaded]
    parts = _read_all(datasets, origin, site)
    train, names, columns = parts[0], dict[str, Any](), dict[str, list[Any]]()
    labels = [part.annotations[0] for part in parts] if train.annotations else []
    if task == "regression" or (task is None and labels and _are_targets(labels[0])):
        columns["targets"], labels = _targets(labels, datasets[0], train.inputs, origin), []
    class_names, listed = [UNLABELLED], None
    if labels:
        class_names, columns["labels"] = _number(labels, origin)
        listed = _own_names(datasets[0], labels[0], len(class_names))
    if len(train.annotations) == 2:
        names["group_names"], columns["groups"] = _number([p.annotations[1] for p in parts], origin)
    if site is not None:
        names["site_names"], (sites,) = encode(origin, train.sites or train.annotations[1])
        held = None if train.sites else map(name_of, parts[-1].annotations[1])
        columns["sites"] = [sites, held and positions(held, names["site_names"])]
    kind = ItemSamples if isinstance(train.inputs, Items) else Samples
    samples = [
        kind(part.inputs, dataset=datasets[i], **{name: each[i] for name, each in columns.items()})
        for i, part in enumerate(parts)
    ]
    annotated = zip(("classes", "groups"), *(part.annotations for part in parts), strict=False)
    return Corpus(
        origin=origin,
        parts=samples,
        class_names=listed or class_names,
        has_numbered_classes=listed is not None,
        indexed=tuple(key for key, *own in annotated if _are_indices([*set().union(*own)])),
        bounded=all(part.bounded for part in parts),
        **names,
    )


def _read_all(datasets: list[Any], origin: str, site: str | None) -> list[_Part]:
    for dataset in datasets:
        _check_indexable(dataset, origin)
    try:
        parts = [_read(dataset, origin) for dataset in datasets]
        if parts[0].inputs.shape[1:] != parts[-1].inputs.shape[1:]:
            raise _Irregular
    except _Irregular:
        scans = [scan(each, origin, None if i else site) for i, each in enumerate(datasets)]
        parts = [_Part(items, annotations, sites=sites) for items, annotations, sites in scans]
    train, test = (len(part.annotations) for part in (parts[0], parts[-1]))
    if train != test:
        raise DminimaxError(
            f"{origin}: training items have {1 + train} fields, but test items have {1 + test}"
        )
    if site is not None and not parts[0].sites and (site, train) != ("group", 2):
        raise DminimaxError(
            f"partition.column cannot be {site!r}: the items of {origin} must be dicts with that "
            "key, or (input, label, group) for the column called group"
        )
    return parts


def _are_targets(labels: list[Any]) -> bool:
    return are_measurements(str(label) for label in set(labels) if isinstance(label, float))


def _targets(labels: list[list[Any]], dataset: Any, inputs: Inputs, origin: str) -> list[Any]:
    """Each in the shape that the items give it, or a loss would broadcast."""
    if not labels or any(isinstance(label, str) for part in labels for label in part):
        raise DminimaxError(f"{origin}: for regression, each item needs one number as its label")
    shape = np.shape(dataset[0][inputs.fields[0] if isinstance(inputs, Items) else 1])
    targets = [np.array(part, dtype=np.float64).reshape(-1, *shape) for part in labels]
    if not all(np.isfinite(part).all() for part in targets):
        raise DminimaxError(f"{origin}: a target is NaN or infinite")
    return targets


class _Arrays:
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
            raise _Irregular
        return values, [_as_label(value) for value in fields[1:]]


def _read(dataset: Any, origin: str) -> _Part:
    items = _Arrays(dataset, origin)
    if items.fields > 3:
        raise _Irregular
    if type(dataset) is TensorDataset:
        items.item(0)  # checks the kind of its labels
        inputs = _as_input(dataset.tensors[0], origin, batched=True)
        annotations = [column.flatten().tolist() for column in dataset.tensors[1:]]
        return _Part(inputs, annotations, _are_images(inputs))
    probes = spread(len(dataset), _PROBES)
    probed = _scan(items, probes)
    if items.fields == 1 or len(probes) == len(dataset):
        return probed
    targets = np.asarray(getattr(dataset, "targets", ()))  # torchvision's convention
    if targets.shape == (len(dataset),) and probed.annotations == [targets[probes].tolist()]:
        return _Part(items, [targets.tolist()], probed.bounded)
    return _scan(items, np.arange(len(dataset)))


def _scan(items: _Arrays, rows: np.ndarray) -> _Part:
    bounded, annotations = True, []
    for row in rows.tolist():
        values, annotation = items.item(row)
        bounded = bounded and _are_images(values[None])
        annotations.append(annotation)
    return _Part(items, [list(column) for column in zip(*annotations, strict=True)], bounded)


def _check_indexable(dataset: Any, origin: str) -> None:
    is_unfit = isinstance(dataset, IterableDataset | str | dict | torch.Tensor | np.ndarray)
    if hasattr(dataset, "to_csv") and hasattr(dataset, "iloc"):
        raise DminimaxError(
            f"{origin} is a DataFrame, not a Dataset; save it with to_csv, and read it as a table"
        )
    if is_unfit or not (hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__")):
        raise DminimaxError(
            f"{origin} must return a Dataset with __len__ and __getitem__, such as "
            f"TensorDataset(inputs, labels), or a (train, test) pair; got {type(dataset).__name__}"
        )
    if not len(dataset):
        raise DminimaxError(f"{origin} returned an empty Dataset")


def _fields(item: Any) -> tuple[Any, ...]:
    return tuple(item) if isinstance(item, tuple | list) else (item,)


def _as_input(value: Any, place: str, *, batched: bool = False) -> np.ndarray:
    """Integers stay so for now, in case the problem looks them up in an embedding."""
    if isinstance(value, torch.Tensor):
        value = (value.float() if value.is_floating_point() else value).numpy(force=True)
    elif hasattr(value, "getbands"):  # a PIL image
        value = np.atleast_3d(np.asarray(value)).transpose(2, 0, 1)
    values = _as_array(value, "biuf")
    if values.dtype == np.uint8 and values.ndim - batched == 3:
        return np.divide(values, 255, dtype=np.float32)
    values = values.astype(np.int64 if values.dtype.kind in "iu" else np.float32, copy=False)
    if not np.isfinite(values).all():
        item = f", item {np.argwhere(~np.isfinite(values))[0, 0]}" if batched else ""
        raise DminimaxError(f"{place}{item}: the input holds NaN or infinity")
    return values


def _as_label(value: Any) -> Any:
    value = value.numpy(force=True) if isinstance(value, torch.Tensor) else value
    if (label := _as_array(value, "biufU")).size != 1:
        raise _Irregular
    return label.item()


def _as_array(value: Any, kinds: str) -> np.ndarray:
    try:
        values = np.asarray(value)
    except (ValueError, TypeError):  # ragged
        raise _Irregular from None
    if values.dtype.kind not in kinds:
        raise _Irregular
    return values


def _are_images(batch: np.ndarray) -> bool:
    return bool(batch.ndim == 4 and batch.min() >= 0 and batch.max() <= 1)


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


def _own_names(dataset: Any, labels: list[Any], count: int) -> list[str] | None:
    """The Dataset's `classes`, where it has a name for each of its labels."""
    classes = getattr(dataset, "classes", None)
    if not isinstance(classes, list) or not _are_indices(labels):
        return None
    names = [str(name) for name in classes]
    return names if len(set(names)) == len(names) >= count else None
