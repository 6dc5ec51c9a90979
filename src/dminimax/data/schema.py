"""One description of the data that every node's files are brought into line with."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dminimax.data.columns import Columns
from dminimax.data.corpus import Corpus
from dminimax.data.names import fold, in_order, listed, merged, positions
from dminimax.data.samples import Samples
from dminimax.data.sparse import SparseRows
from dminimax.data.standardisation import OTHER, is_one_number, unite_kinds, unite_units, values_in
from dminimax.data.tokens import Tokens, describe_tokenizer, require_same_tokens
from dminimax.encoding import Encoding, Kinds, Standardisation, Text
from dminimax.errors import DminimaxError

# The ways to write a yes and a no. Two of them in one run would make three or four classes.
CONVENTIONS = [{"0", "1"}, {"-1", "1"}, {"no", "yes"}, {"false", "true"}, {"n", "y"}]
_MODEL = "the trained model"
_FAR = 30  # deviations
_GAPS = "missing values and unknown categories are imputed by the training mean"
_STRAYS = f"some values are over {_FAR} deviations from the training mean"
Doubts = Counter[tuple[str, str]]
"""A table's cells that call for a warning, by its cause and their column."""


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
    roles: dict[str, str]
    units: dict[str, str]
    missing: list[str]
    text: Text | None
    has_stated_classes: bool
    has_decimal_commas: bool


def describe(corpus: Corpus, known: Encoding | None = None) -> Schema:
    """`known` is of the trained model that the data is for, whose columns it must have."""
    inputs, notes = corpus.train.inputs, list(corpus.notes)
    origins = corpus.origin, corpus.test_origin or f"the test set of {corpus.origin}"
    parts = dict(zip(origins, corpus.parts, strict=False))
    tables = {name: part.inputs for name, part in parts.items() if isinstance(part.inputs, Columns)}
    model, text = known.standardisation if known else None, None
    columns = unite_kinds([(name, table.kinds) for name, table in tables.items()])
    units = unite_units([(name, table.units) for name, table in tables.items()])
    for name, table in tables.items():
        doubts = check_table(name, table, model) if model else _gaps(table, columns)
        notes += table_notes(name, doubts)
        for column, kind in model["columns"].items() if model else ():
            if kind and OTHER in kind and kind[1:]:
                is_other = values_in(table.find(column), kind) == kind.index(OTHER)
                cause = f"most values of {column} are unknown, and count as {OTHER}"
                notes += [f"{name}: {cause}"] * bool(is_other.mean() > 0.5)
    if model:
        unite_units([(_MODEL, model.get("units", {})), (corpus.origin, corpus.target_unit)])
    if isinstance(inputs, Tokens):
        text = describe_tokenizer(inputs.tokenizer, corpus.roles["text"])
        require_same_tokens(known.text if known else None, text, _MODEL, corpus.origin)
    used = {name: np.unique(part.labels) for name, part in parts.items()}
    return Schema(
        origin=corpus.origin,
        test_origin=corpus.test_origin,
        shape=corpus.train.shape,
        class_names=corpus.class_names,
        group_names=corpus.group_names,
        bounded=corpus.bounded,
        is_regression=corpus.train.targets is not None,
        columns=columns or None,
        span=inputs.span if isinstance(inputs, SparseRows) else None,
        label_sets={
            name: [corpus.class_names[label] for label in labels]
            for name, labels in used.items()
            if len(labels) <= 2 and not corpus.has_stated_classes
        },
        notes=notes,
        roles=corpus.roles,
        units=units | corpus.target_unit,
        missing=inputs.stated.missing if isinstance(inputs, Columns) else [],
        text=text,
        has_stated_classes=corpus.has_stated_classes,
        has_decimal_commas=corpus.has_decimal_commas,
    )


def check_table(origin: str, table: Columns, model: Standardisation) -> Doubts:
    """That it has the model's columns."""
    kinds, units = model["columns"], {fold(n): unit for n, unit in model.get("units", {}).items()}
    own, agreed = dict(table.kinds), {fold(name): kind for name, kind in kinds.items()}
    for name, column in table.by_name.items():  # true and false are yes and no
        kind = agreed.get(fold(name))
        if kind and is_one_number(kind) and np.isin(np.nan_to_num(column.values), (0, 1)).all():
            own[name] = own[name] or kind
    unite_kinds([(_MODEL, kinds), (origin, own)])
    theirs = {name: units.get(fold(name), "") for name in kinds if kinds[name] is None}
    unite_units([(_MODEL, theirs), (origin, table.units)])
    strays = {
        (_STRAYS, name): int((abs(table.find(name).values - mean) > _FAR * scale).sum())
        for name, mean, scale in zip(model["features"], model["mean"], model["scale"], strict=True)
        if name in kinds and table.find(name).categories is None
    }
    return _gaps(table, kinds) + Counter(strays)


def _gaps(table: Columns, kinds: Kinds) -> Doubts:
    """Missing values, and categories that `kinds` does not know."""
    gaps = {name: np.isnan(values_in(table.find(name), kind)).sum() for name, kind in kinds.items()}
    return Counter({(_GAPS, name): int(count) for name, count in gaps.items() if count})


def table_notes(origin: str, doubts: Doubts) -> list[str]:
    notes = []
    for cause in (_GAPS, _STRAYS):
        if parts := [f"{count:,} in {name}" for (c, name), count in doubts.items() if c == cause]:
            notes.append(f"{origin}: {cause}: {listed(parts, 20, ' columns')}")
    return notes


def unite(schemas: Sequence[Schema], known: Encoding | None = None) -> Schema:
    """The schema that covers all of these, which must have the same features.

    What a trained model has `known` keeps its place, so that its weights keep their meaning.
    """
    first = schemas[0]
    _check_roles(schemas)
    columns = unite_kinds([(schema.origin, schema.columns) for schema in schemas if schema.columns])
    for other in schemas[1:]:
        _check_compatible(first, other)
    groups = [schema.group_names for schema in schemas if schema.group_names]
    label_sets = {name: names for schema in schemas for name, names in schema.label_sets.items()}
    notes = [note for schema in schemas for note in schema.notes]
    classes = _unite_names([schema.class_names for schema in schemas])
    own = classes if first.has_stated_classes else merged(classes)
    notes += _check_conventions(label_sets, own)
    if known and (kept := _following(classes, known.class_names)):
        own = kept
    elif known and len(known.class_names) == len(own) > 1:
        pairs = ", ".join(f"{a} for {b}" for a, b in zip(own[:5], known.class_names, strict=False))
        cause = f"no class has a name that {_MODEL} knows"
        notes.append(f"{cause}, so they are taken in order: {pairs}")
    names = _unite_names(groups) if groups else []
    names = _following(names, known.group_names if known else None) or merged(names)
    table = known.standardisation if known and columns else None
    units = unite_units([(schema.origin, schema.units) for schema in schemas])
    shape, span = first.shape, None
    if spans := [schema.span for schema in schemas if schema.span]:
        start, stop = min(span[0] for span in spans), max(span[1] for span in spans)
        low, high = (known and known.span) or (start, stop)
        if start < low or stop > high:
            raise DminimaxError(
                f"{first.origin} has features outside those of {_MODEL}, {low} to {high - 1}"
            )
        shape, span = (high - low,), (low, high)
    return replace(
        first,
        shape=shape,
        span=span,
        class_names=own,
        group_names=names or None,
        has_decimal_commas=any(schema.has_decimal_commas for schema in schemas),
        bounded=all(schema.bounded for schema in schemas),
        columns=table["columns"] if table else columns or None,
        units={name: unit for name, unit in units.items() if unit},
        notes=[*dict.fromkeys(notes)],
    )


def _following(names: list[str], known: list[str] | None) -> list[str] | None:
    """The known names and then the new ones, or None if it is another task with none in common."""
    places = positions(names, known or [])
    if not known or (places < 0).all():
        return None
    return [*known, *merged([name for name, at in zip(names, places, strict=True) if at < 0])]


def require_fit(corpus: Corpus, known: Encoding, *, is_site: bool = False) -> list[str]:
    """That the model can read it. A site's data is also to be trained on. Returns the notes."""
    own = describe(corpus, known)
    for what, ours, theirs in (
        ("is a table", own.columns, known.standardisation),
        ("has groups", own.group_names, known.group_names if known.shape else own.group_names),
        ("is for regression", own.is_regression, known.target if is_site else own.is_regression),
    ):
        if bool(ours) != bool(theirs):
            raise DminimaxError(f"only one of the run's data and {corpus.origin} {what}")
    if (shape := unite([own], known).shape) != (known.shape or shape) and not own.columns:
        raise DminimaxError(
            f"the run's inputs have the shape {known.shape}, but those of {corpus.origin} have "
            f"{shape}"
        )
    if is_site and known.label and fold(label := own.roles.get("label", "")) != fold(known.label):
        raise DminimaxError(f"the run predicts {known.label!r}, but data.label is {label!r} here")
    return own.notes


def conform(corpus: Corpus, schema: Schema | Encoding) -> Corpus:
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

    return replace(corpus, parts=list(map(align, corpus.parts)))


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
    require_same_tokens(first.text, other.text, first.origin, other.origin)
    if first.missing != other.missing:
        raise DminimaxError(f"{first.origin} and {other.origin} need the same data.missing")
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
    ways = ", but ".join(f"{n} has {' and '.join(label_sets[n])}" for n in pairs.values())
    if all(pair in CONVENTIONS for pair in pairs):
        raise DminimaxError(
            f"the files write their labels in different ways: {ways}. Write them alike, or, if "
            f"a table does have {len(classes)} classes, set 'data.classes=[{','.join(classes)}]'"
        )
    has_convention = any(pair in CONVENTIONS for pair in pairs)
    return [f"{ways}, which makes {len(classes)} classes"] * has_convention


def _unite_names(lists: list[list[str]]) -> list[str]:
    if all(names == lists[0] for names in lists):
        return lists[0]  # a source's own order is kept
    return in_order(name for names in lists for name in names)
