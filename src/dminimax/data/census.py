"""The nodes' counts, and the facts about the network that follow from their totals."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from dminimax.data.names import fold, listed
from dminimax.data.samples import Samples
from dminimax.data.schema import Schema
from dminimax.data.standardisation import is_one_number
from dminimax.encoding import Encoding, Standardisation
from dminimax.errors import DminimaxError

MEMBERS_FACTS = ("class_counts", "group_counts", "class_shares", "group_shares", "cell_shares")
Counts = dict[str, list[Any]]
"""A node's histograms. Where the data has no groups, "groups" is by class. "cells" is by group and
then class, if there are groups. "test" and "validation" are by class."""
Total = Callable[[np.ndarray], np.ndarray]
"""The sum over all processes."""
_MOST_CELLS = 2**14
_FEWEST_EVEN = 10  # from this size up, shards that were dealt evenly count as equal


def count(parts: Mapping[str, Samples], names: Schema | Encoding) -> Counts:
    """From one node's training, test and perhaps validation samples."""

    def histogram(values: np.ndarray, size: int) -> list[int]:
        return np.bincount(values, minlength=size).tolist()

    train, classes = parts["train"], len(names.class_names)
    groups = len(names.group_names or names.class_names)
    has_cells = train.groups is not None and groups * classes <= _MOST_CELLS
    return {
        "labels": histogram(train.labels, classes),
        "groups": histogram(train.labels if train.groups is None else train.groups, groups),
        **{
            name: histogram(part.labels, classes) for name, part in parts.items() if name != "train"
        },
        "cells": histogram(train.groups * classes + train.labels, groups * classes)
        if has_cells
        else [],
    }


def totals(nodes: Sequence[Counts], keys: Sequence[str], total: Total) -> dict[str, np.ndarray]:
    """By one sum."""
    own: list[Any] = [np.sum([each[key] for each in nodes], 0, dtype=np.float64) for key in keys]
    parts = np.split(total(np.concatenate(own)), np.cumsum([len(each) for each in own[:-1]]))
    return dict(zip(keys, parts, strict=True))


def members_facts(nodes: Sequence[Counts], weighting: str, total: Total | None) -> dict[str, Any]:
    """Shares count the nodes as the objective does. With no `total`, these are all of them."""
    keys, sizes = ["labels", "groups", "cells"], [sum(each["labels"]) for each in nodes]
    are_even = total is None and max(sizes) - min(sizes) <= 1 and min(sizes) >= _FEWEST_EVEN
    weighted = keys
    if weighting == "equal" and not are_even:
        weighted = [f"{key}' shares" for key in keys]
        nodes = [
            each | {f"{key}' shares": list(np.divide(each[key], sum(each[key]))) for key in keys}
            for each in nodes
        ]
    sums = totals(nodes, [*dict.fromkeys(keys + weighted)], total or np.asarray)
    labels, groups, cells = (sums[key] / sums[key].sum() for key in weighted)
    return {
        "class_counts": sums["labels"].round().astype(int).tolist(),
        "class_shares": labels.tolist(),
        "group_counts": sums["groups"].round().astype(int).tolist(),
        "group_shares": groups.tolist(),
        "cell_shares": cells.reshape(-1, len(labels)).tolist() or None,
    }


def encoding_from(
    schema: Schema,
    table: Standardisation | None,
    target: dict[str, float] | None,
    rows: int,
    known: Encoding | None,
) -> tuple[Encoding, Encoding]:
    """The one to use, which may have a trained model's scales, and the one as measured."""
    if table:
        table = {**table, "units": schema.units, "missing": schema.missing}
        if schema.has_decimal_commas:
            table["has_decimal_commas"] = True
    encoding = measured = Encoding(
        shape=(len(table["features"]),) if table else schema.shape,
        class_names=schema.class_names,
        group_names=schema.group_names,
        bounded=schema.bounded,
        span=schema.span,
        standardisation=table,
        text=schema.text,
        label=schema.roles.get("label"),
        target=target,
        rows=known.rows if known else rows,
        has_first_split=bool(known and known.has_first_split),
    )
    if known and known.standardisation and table:
        encoding = encoding.updated(standardisation=known.standardisation)
    if known and bool(known.target) == bool(target):
        if target and known.label and encoding.label and fold(known.label) != fold(encoding.label):
            schema.notes.append(
                f"the model predicts {known.label}, so {encoding.label} gets a scale of its own"
            )
        else:
            encoding = encoding.updated(target=known.target, output=known.output)
    return encoding, measured


def fingerprint(encoding: Encoding, counts: object, arrays: Sequence[np.ndarray] = ()) -> str:
    features = encoding.standardisation and encoding.standardisation["features"]
    names = encoding.shape, encoding.class_names, encoding.group_names, features
    digest = hashlib.blake2b(ascii((names, counts)).encode(), digest_size=16)
    for array in arrays:
        digest.update(array.astype("<f8" if array.dtype.kind == "f" else "<i8").tobytes())
    return digest.hexdigest()


def summary(encoding: Encoding, sums: Mapping[str, np.ndarray], where: str = "") -> str:
    table, sums = encoding.standardisation, {k: v.round().astype(int) for k, v in sums.items()}
    purposes = {"labels": "training", "validation": "validation", "test": "test"}
    sizes = {name: sums[key].sum() for key, name in purposes.items() if key in sums}
    parts = ", ".join(f"{size:,} for {name}" for name, size in sizes.items())
    lines = [f"Read {sum(sizes.values()):,} {'rows' if table else 'samples'}{where}: {parts}"]
    if len(encoding.class_names) > 1:
        counts = np.sum([sums[key] for key in purposes if key in sums], 0)
        pairs = zip(encoding.class_names, counts, strict=True)
        lines.append("Classes: " + listed([f"{name} ({size:,})" for name, size in pairs]))
    if encoding.group_names:
        pairs = zip(encoding.group_names, sums["groups"], strict=True)
        lines.append("Groups in training: " + listed([f"{name} ({n:,})" for name, n in pairs]))
    if table:
        kinds = table.get("units", {}) | {
            name: f"{len(kind or ())} categories"
            for name, kind in table["columns"].items()
            if not is_one_number(kind)
        }
        columns = [f"{n} ({kinds[n]})" if n in kinds else n for n in table["columns"]]
        lines.append(f"Columns, which make {len(table['features']):,} features: {listed(columns)}")
    return "\n".join(lines)


def checked_totals(schema: Schema, nodes: Sequence[Counts], total: Total) -> dict[str, np.ndarray]:
    """Of all but the cells. What is held out must be fit to judge the model by."""
    sums = totals(nodes, [key for key in nodes[0] if key != "cells"], total)
    train, test = sums["labels"], sums["test"]
    if test.any() and not test[train > 0].any():
        raise DminimaxError(
            f"{schema.test_origin or schema.origin}: the test classes, such as "
            f"{schema.class_names[test.argmax()]!r}, are none of the training classes, such as "
            f"{schema.class_names[train.argmax()]!r}"
        )
    if unseen := [schema.class_names[label] for label in np.flatnonzero((test > 0) & (train == 0))]:
        origin = schema.test_origin or schema.origin
        schema.notes.append(f"{origin}: only the test samples have the classes {listed(unseen)}")
    if "validation" in sums and not sums["validation"].any():
        raise DminimaxError("validation is too small a share to hold a single sample")
    return sums
