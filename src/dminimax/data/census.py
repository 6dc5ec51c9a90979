"""What every process knows of all nodes' data: names and counts, never samples."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dminimax.data.names import fold
from dminimax.data.samples import Samples
from dminimax.data.schema import Schema
from dminimax.data.standardisation import is_one_number, moments_of, pool
from dminimax.encoding import Encoding, Standardisation
from dminimax.errors import DminimaxError

MEMBERS_FACTS = ("class_counts", "group_counts", "class_shares", "group_shares")
Counts = dict[str, list[Any]]
_MOST_LISTED = 30
_FEWEST_EVEN = 10  # from this size up, shards that were dealt evenly count as equal


@dataclass(frozen=True, kw_only=True)
class Census:
    encoding: Encoding
    measured: Encoding
    """With the means and scales of this data, where `encoding` may have a trained model's."""
    sizes: list[int]
    label_counts: list[list[int]]
    group_counts: list[list[int]]
    """By class, where the data has no group column."""
    fingerprint: str
    """The same on every placement; it changes with the sizes, the labels or the partition."""
    summary: str
    notes: list[str]

    def facts(self, weighting: str, members: Sequence[int] | None = None) -> dict[str, Any]:
        """What a problem's constructor may ask for. Shares count nodes as the objective does."""
        nodes = list(members or range(len(self.sizes)))
        sizes = [self.sizes[node] for node in nodes]
        own, names = self.encoding, self.encoding.class_names
        facts: dict[str, Any] = {"shape": own.shape, "classes": len(names), "bounded": own.bounded}
        are_even = max(sizes) - min(sizes) <= 1 and min(sizes) >= _FEWEST_EVEN
        for kind, counts in (("class", self.label_counts), ("group", self.group_counts)):
            table = np.array(counts)[nodes]
            weights = (
                table if weighting == "samples" or are_even else table / table.sum(1, keepdims=True)
            )
            facts[f"{kind}_counts"] = table.sum(0).tolist()
            facts[f"{kind}_shares"] = (weights.sum(0) / weights.sum()).tolist()
        return facts | {"class_names": names, "target_scaling": own.target}


def count(parts: dict[str, Samples], schema: Schema) -> Counts:
    """One node's histograms, from its training, test and perhaps validation samples."""

    def histogram(values: np.ndarray, names: list[str]) -> list[int]:
        return np.bincount(values, minlength=len(names)).tolist()

    train = parts["train"]
    groups = train.labels if train.groups is None else train.groups
    counts: Counts = {
        "labels": histogram(train.labels, schema.class_names),
        "groups": histogram(groups, schema.group_names or schema.class_names),
    }
    held = {name: part for name, part in parts.items() if name != "train"}
    counts |= {name: histogram(part.labels, schema.class_names) for name, part in held.items()}
    if train.targets is not None:
        counts["targets"] = [moments_of(train.targets.ravel())]
    return counts


def total(
    schema: Schema,
    nodes: Sequence[Counts],
    standardisation: Standardisation | None,
    known: Encoding | None,
    identity: Sequence[np.ndarray] = (),
) -> dict[str, Any]:
    """The fields of a Census. `identity` is what else the fingerprint covers."""
    sums = {key: np.sum([each[key] for each in nodes], 0) for key in nodes[0] if key != "targets"}
    _check_held_out(schema, sums)
    features = standardisation["features"] if standardisation else None
    shape = (len(features),) if features else schema.shape
    names = shape, schema.class_names, schema.group_names, features
    histograms = [{key: each[key] for key in sums} for each in nodes]
    digest = hashlib.blake2b(ascii((names, histograms)).encode(), digest_size=16)
    for array in identity:
        digest.update(array.astype("<f8" if array.dtype.kind == "f" else "<i8").tobytes())
    target = None
    if schema.is_regression:
        mean, scale = pool([each["targets"] for each in nodes])
        target = {"mean": mean.item(), "scale": scale.item()}
    encoding = measured = Encoding(
        shape=shape,
        class_names=schema.class_names,
        group_names=schema.group_names,
        bounded=schema.bounded,
        span=schema.span,
        standardisation=standardisation,
        text=schema.text,
        label=schema.roles.get("label"),
        target=target,
        has_first_split=bool(known and known.has_first_split),
    )
    if known and known.standardisation and standardisation:
        encoding = encoding.updated(standardisation=known.standardisation)
    if known and bool(known.target) == bool(target):
        if target and known.label and encoding.label and fold(known.label) != fold(encoding.label):
            schema.notes.append(
                f"the model predicts {known.label}, so {encoding.label} gets a scale of its own"
            )
        else:
            encoding = encoding.updated(target=known.target, output=known.output)
    return {
        "encoding": encoding,
        "measured": measured,
        "sizes": [sum(each["labels"]) for each in nodes],
        "label_counts": [each["labels"] for each in nodes],
        "group_counts": [each["groups"] for each in nodes],
        "fingerprint": digest.hexdigest(),
        "summary": _summary(schema, sums, shape),
        "notes": schema.notes,
    }


def _summary(schema: Schema, sums: dict[str, np.ndarray], shape: tuple[int, ...]) -> str:
    purposes = {"labels": "training", "validation": "validation", "test": "test"}
    sizes = {name: sums[key].sum() for key, name in purposes.items() if key in sums}
    parts = ", ".join(f"{size:,} for {name}" for name, size in sizes.items())
    lines = [f"Read {sum(sizes.values()):,} {'rows' if schema.columns else 'samples'}: {parts}"]
    if len(schema.class_names) > 1:
        counts = np.sum([sums[key] for key in purposes if key in sums], 0)
        pairs = zip(schema.class_names, counts, strict=True)
        lines.append("Classes: " + _listed([f"{name} ({size:,})" for name, size in pairs]))
    if schema.group_names:
        pairs = zip(schema.group_names, sums["groups"], strict=True)
        lines.append("Groups in training: " + _listed([f"{name} ({n:,})" for name, n in pairs]))
    if schema.columns:
        sizes = {
            n: len(kind or ()) for n, kind in schema.columns.items() if not is_one_number(kind)
        }
        kinds = schema.units | {name: f"{size} categories" for name, size in sizes.items()}
        columns = [f"{name} ({kinds[name]})" if name in kinds else name for name in schema.columns]
        lines.append(f"Columns, which make {shape[0]:,} features: {_listed(columns)}")
    return "\n".join(lines)


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_LISTED:,} more" * (len(names) > _MOST_LISTED)
    return (
        ", ".join(name if name.isprintable() else repr(name) for name in names[:_MOST_LISTED])
        + more
    )


def _check_held_out(schema: Schema, sums: dict[str, np.ndarray]) -> None:
    train, test = sums["labels"], sums["test"]
    if test.any() and not test[train > 0].any():
        raise DminimaxError(
            f"{schema.test_origin or schema.origin}: the test classes, such as "
            f"{schema.class_names[test.argmax()]!r}, are none of the training classes, such as "
            f"{schema.class_names[train.argmax()]!r}"
        )
    if unseen := [schema.class_names[label] for label in np.flatnonzero((test > 0) & (train == 0))]:
        origin = schema.test_origin or schema.origin
        schema.notes.append(f"{origin}: only the test samples have the classes {_listed(unseen)}")
    if "validation" in sums and not sums["validation"].any():
        raise DminimaxError("validation is too small a share to hold a single sample")
