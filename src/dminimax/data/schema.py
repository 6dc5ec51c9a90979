"""One description of the data that every node's files are brought into line with."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dminimax.data.corpus import Corpus, in_order, positions
from dminimax.data.samples import Inputs, Samples
from dminimax.data.sparse import SparseRows
from dminimax.errors import DminimaxError


@dataclass(frozen=True)
class Schema:
    """Names and shapes, never samples: this is what nodes tell each other."""

    origin: str
    test_origin: str | None
    shape: tuple[int, ...]
    class_names: list[str]
    group_names: list[str] | None
    bounded: bool
    columns: list[str] | None
    span: tuple[int, int] | None
    """The range of feature indices that sparse data uses."""


def describe(corpus: Corpus) -> Schema:
    inputs = corpus.train.inputs
    return Schema(
        origin=corpus.origin,
        test_origin=corpus.test_origin,
        shape=corpus.train.shape,
        class_names=corpus.class_names,
        group_names=corpus.group_names,
        bounded=corpus.bounded,
        columns=corpus.columns,
        span=inputs.span if isinstance(inputs, SparseRows) else None,
    )


def unite(schemas: Sequence[Schema]) -> Schema:
    """The schema that covers all of these, which must have the same features."""
    first = schemas[0]
    for other in schemas[1:]:
        _check_compatible(first, other)
    groups = [schema.group_names for schema in schemas if schema.group_names]
    united = replace(
        first,
        class_names=_unite_names([schema.class_names for schema in schemas]),
        group_names=_unite_names(groups) if groups else None,
        bounded=all(schema.bounded for schema in schemas),
    )
    if spans := [schema.span for schema in schemas if schema.span]:
        start, stop = min(span[0] for span in spans), max(span[1] for span in spans)
        return replace(united, span=(start, stop), shape=(stop - start,))
    return united


def conform(corpus: Corpus, schema: Schema) -> Corpus:
    """The same data, with the schema's numbering of classes, groups and features."""

    def renumber(samples: Samples) -> Samples:
        labels = positions(corpus.class_names, schema.class_names)[samples.labels]
        groups = samples.groups
        if corpus.group_names and schema.group_names:
            groups = positions(corpus.group_names, schema.group_names)[groups]
        return Samples(align(samples.inputs), labels, groups, samples.rows)

    def align(inputs: Inputs) -> Inputs:
        if schema.span and isinstance(inputs, SparseRows):
            return inputs.spanning(schema.span)
        if corpus.columns and schema.columns and corpus.columns != schema.columns:
            return np.asarray(inputs)[:, match_columns(schema.columns, corpus.columns)]
        return inputs

    test = None if corpus.test is None else renumber(corpus.test)
    return replace(corpus, train=renumber(corpus.train), test=test)


def match_columns(wanted: list[str], present: list[str]) -> np.ndarray:
    """Where each wanted column is among those present, whatever its letter case."""
    return positions(map(str.casefold, wanted), [name.casefold() for name in present])


def check_same_columns(
    origin: object, columns: list[str], other_origin: object, other_columns: list[str]
) -> None:
    for owner, own, rest in (
        (origin, columns, other_columns),
        (other_origin, other_columns, columns),
    ):
        known = {name.casefold() for name in rest}
        if extra := [name for name in own if name.casefold() not in known]:
            raise DminimaxError(
                f"the features differ: {origin} has {len(columns)} and {other_origin} has "
                f"{len(other_columns)}; only {owner} has the column {extra[0]!r}"
            )


def _check_compatible(first: Schema, other: Schema) -> None:
    if first.columns and other.columns:
        check_same_columns(first.origin, first.columns, other.origin, other.columns)
    if first.shape != other.shape and not (first.span and other.span):
        raise DminimaxError(
            f"the features differ: inputs have the shape {first.shape} in {first.origin} "
            f"and {other.shape} in {other.origin}"
        )
    if (first.group_names is None) != (other.group_names is None):
        raise DminimaxError(f"only one of {first.origin} and {other.origin} has groups")


def _unite_names(lists: list[list[str]]) -> list[str]:
    if all(names == lists[0] for names in lists):
        return lists[0]  # a source's own order is kept
    return in_order(name for names in lists for name in names)
