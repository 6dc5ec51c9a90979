"""One description of the data that every node's files are brought into line with."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from dminimax.data.columns import Columns
from dminimax.data.corpus import Corpus
from dminimax.data.encoding import Kinds, count_gaps, kinds_of, unite_kinds
from dminimax.data.names import fold, in_order, positions
from dminimax.data.samples import Samples
from dminimax.data.sparse import SparseRows
from dminimax.errors import DminimaxError

# The ways to write a yes and a no. Two of them in one run would make three or four classes.
_CONVENTIONS = [{"0", "1"}, {"-1", "1"}, {"no", "yes"}, {"false", "true"}, {"n", "y"}]


@dataclass(frozen=True)
class Schema:
    """Names and shapes, never samples: this is what nodes tell each other."""

    origin: str
    test_origin: str | None
    shape: tuple[int, ...]
    class_names: list[str]
    group_names: list[str] | None
    bounded: bool
    is_regression: bool
    columns: Kinds | None
    span: tuple[int, int] | None
    """The range of feature indices that sparse data uses."""
    label_sets: dict[str, list[str]]
    """The classes of each file that has just one or two."""
    notes: list[str]
    roles: dict[str, str] = field(default_factory=dict)
    """As in `Corpus`. A schema that an older run saved has none."""


def describe(corpus: Corpus) -> Schema:
    inputs, columns, notes = corpus.train.inputs, None, list(corpus.notes)
    parts = {corpus.origin: corpus.train}
    if corpus.test is not None:
        parts[corpus.test_origin or f"the test set of {corpus.origin}"] = corpus.test
    tables = {name: part.inputs for name, part in parts.items() if isinstance(part.inputs, Columns)}
    if tables:
        columns = unite_kinds([(name, kinds_of(table)) for name, table in tables.items()])
        notes += [note for pair in tables.items() for note in gap_notes(*pair, columns)]
    used = {name: np.unique(part.labels) for name, part in parts.items()}
    return Schema(
        origin=corpus.origin,
        test_origin=corpus.test_origin,
        shape=corpus.train.shape,
        class_names=corpus.class_names,
        group_names=corpus.group_names,
        bounded=corpus.bounded,
        is_regression=corpus.train.targets is not None,
        columns=columns,
        span=inputs.span if isinstance(inputs, SparseRows) else None,
        label_sets={
            name: [corpus.class_names[label] for label in labels]
            for name, labels in used.items()
            if len(labels) <= 2 and not corpus.has_stated_classes
        },
        notes=notes,
        roles=corpus.roles,
    )


def gap_notes(origin: str, columns: object, kinds: Kinds) -> list[str]:
    gaps = [f"{count:,} in {name}" for name, count in count_gaps(columns, kinds).items()]
    listed = ", ".join(gaps[:20]) + f" and {len(gaps) - 20} more columns" * (len(gaps) > 20)
    return [f"{origin}: missing values are imputed by the training mean: {listed}"] * bool(gaps)


def unite(schemas: Sequence[Schema]) -> Schema:
    """The schema that covers all of these, which must have the same features."""
    first = schemas[0]
    _check_roles(schemas)
    tables = [(schema.origin, schema.columns) for schema in schemas if schema.columns]
    columns = unite_kinds(tables) if tables else None
    for other in schemas[1:]:
        _check_compatible(first, other)
    groups = [schema.group_names for schema in schemas if schema.group_names]
    label_sets = {name: names for schema in schemas for name, names in schema.label_sets.items()}
    notes = dict.fromkeys(note for schema in schemas for note in schema.notes)
    united = replace(
        first,
        class_names=_unite_names([schema.class_names for schema in schemas]),
        group_names=_unite_names(groups) if groups else None,
        bounded=all(schema.bounded for schema in schemas),
        columns=columns,
        notes=[*notes],
    )
    united.notes.extend(_check_conventions(label_sets, united.class_names))
    if spans := [schema.span for schema in schemas if schema.span]:
        start, stop = min(span[0] for span in spans), max(span[1] for span in spans)
        return replace(united, span=(start, stop), shape=(stop - start,))
    return united


def conform(corpus: Corpus, schema: Schema) -> Corpus:
    """The same data, with the schema's numbering of classes, groups and features."""

    def renumber(values: np.ndarray, own: list[str], agreed: list[str], kind: str) -> np.ndarray:
        numbered = positions(own, agreed)[values]
        if (numbered < 0).any():
            name = own[values[numbered < 0][0]]
            raise DminimaxError(f"{corpus.origin} has the {kind} {name!r}, which the run has not")
        return numbered

    def align(samples: Samples) -> Samples:
        inputs, groups = samples.inputs, samples.groups
        if schema.span and isinstance(inputs, SparseRows):
            inputs = inputs.spanning(schema.span)
        if corpus.group_names and schema.group_names:
            groups = renumber(groups, corpus.group_names, schema.group_names, "group")
        labels = renumber(samples.labels, corpus.class_names, schema.class_names, "class")
        return replace(samples, inputs=inputs, labels=labels, groups=groups)

    test = None if corpus.test is None else align(corpus.test)
    return replace(corpus, train=align(corpus.train), test=test)


def _check_roles(schemas: Sequence[Schema]) -> None:
    """With equal features and classes, nothing else would show that the tasks differ."""
    seen: dict[str, tuple[str, str]] = {}
    for schema in schemas:
        for role, column in schema.roles.items():
            agreed, origin = seen.setdefault(role, (column, schema.origin))
            if fold(column) != fold(agreed):
                raise DminimaxError(
                    f"the {role} column is {agreed!r} in {origin}, but {column!r} in "
                    f"{schema.origin}; give every site the same data.{role}"
                )


def _check_compatible(first: Schema, other: Schema) -> None:
    if first.shape != other.shape and not (first.span and other.span):
        raise DminimaxError(
            f"the features differ: inputs have the shape {first.shape} in {first.origin} "
            f"and {other.shape} in {other.origin}"
        )
    if (first.group_names is None) != (other.group_names is None):
        raise DminimaxError(f"only one of {first.origin} and {other.origin} has groups")
    if first.is_regression != other.is_regression:
        raise DminimaxError(
            f"only one of {first.origin} and {other.origin} has labels that look like "
            "measurements; set data.task"
        )


def _check_conventions(label_sets: dict[str, list[str]], classes: list[str]) -> list[str]:
    """Refuse what must be two ways to write two classes, and note what may be."""
    pairs = {frozenset(map(fold, own)): name for name, own in label_sets.items() if len(own) == 2}
    if len(pairs) < 2 or set().union(*pairs) != set(map(fold, classes)) or len(classes) > 4:
        return []
    listed = ", but ".join(f"{n} has {' and '.join(label_sets[n])}" for n in pairs.values())
    if all(pair in _CONVENTIONS for pair in pairs):
        raise DminimaxError(
            f"the files write their labels in different ways: {listed}. Write them alike, or, if "
            f"a table does have {len(classes)} classes, set 'data.classes=[{','.join(classes)}]'"
        )
    has_convention = any(pair in _CONVENTIONS for pair in pairs)
    return [f"{listed}, which makes {len(classes)} classes"] * has_convention


def _unite_names(lists: list[list[str]]) -> list[str]:
    if all(names == lists[0] for names in lists):
        return lists[0]  # a source's own order is kept
    return in_order(name for names in lists for name in names)
