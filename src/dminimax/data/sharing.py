"""The names that may leave a site: those of the classes, groups and categories that are common."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

import numpy as np

from dminimax.data.census import Counts
from dminimax.data.columns import Columns, option_words
from dminimax.data.corpus import Corpus
from dminimax.data.names import fold, in_order, positions
from dminimax.data.schema import CONVENTIONS, Schema, describe
from dminimax.data.standardisation import OTHER, is_one_number
from dminimax.encoding import Encoding, Kinds
from dminimax.errors import DminimaxError

_PERSONAL = re.compile(r"(?i:name|e?-?mail|phone|address|(^|[\W_])u?u?id($|[\W_]))|[a-z](Id|ID)$")
_FEWEST_NAMES = 10  # a column with no more categories than this does not list people
AreCommon = Callable[[np.ndarray], np.ndarray]
"""Which names may leave, from their counts of rows."""


class Noise(Protocol):
    """Under differential privacy. Each release is charged before it is made."""

    kept: dict[int, Counts]
    """The hosted nodes' noisy counts, once they have been released."""

    def release(self, sensitivity: float) -> float:
        """Returns the deviation of the noise that the release must have."""

    def added(self, values: np.ndarray, deviation: float) -> np.ndarray: ...

    def threshold(self, deviation: float, lists: int) -> float:
        """That a name of a single row, in one of so many lists, will hardly ever pass."""

    def keep(self, counts: dict[int, Counts]) -> None: ...


def noisy_threshold(corpus: Corpus, known: Encoding | None, least: int, noise: Noise) -> AreCommon:
    """One release serves all hosted nodes. There is none if no name depends on the rows."""
    inputs = corpus.train.inputs
    columns = inputs.by_name.values() if isinstance(inputs, Columns) and not known else ()
    lists = sum(column.categories is not None for column in columns)
    lists += len(_unlisted(corpus, known, is_noisy=True))
    deviation = noise.release(lists**0.5) if lists else 0.0
    threshold = max(least, noise.threshold(deviation, lists)) if lists else least
    return lambda counts: (counts > 0) & (noise.added(counts, deviation) >= threshold)


def shareable(
    corpus: Corpus, known: Encoding | None, min_rows: int, noisy: AreCommon | None
) -> Schema:
    schema, parts = describe(corpus, known), corpus.parts
    are_common = noisy or (lambda counts: counts >= min_rows)
    for key, field, names, public in _unlisted(corpus, known, is_noisy=noisy is not None):
        counts = sum(np.bincount(getattr(part, field), minlength=len(names)) for part in parts)
        is_rare = ~are_common(np.asarray(counts)) & (positions(names, public) < 0)
        is_rare[:-1] &= key not in corpus.indexed  # the largest number alone makes such a list
        if is_rare.any():
            few = "too few rows to be named" if noisy else f"fewer than {min_rows} rows"
            raise DminimaxError(
                f"{corpus.origin}: the {field[:-1].replace('label', 'class')} "
                f"{names[is_rare.argmax()]!r} has {few} here, so its name would give them away. "
                f"If the other sites may know of it, list all of the run's {key}, as in "
                f"{option_words(key, names)}"
            )
    if noisy and schema.span and not known:
        raise DminimaxError(
            f"{corpus.origin}: one row can set the number of a LIBSVM file's features, which no "
            "noise hides. With privacy.epsilon, give the data as a table"
        )
    if noisy and not known and (pair := _yes_and_no(corpus)):
        schema = replace(schema, class_names=pair)
    columns, units = schema.columns, schema.units
    if known and known.standardisation and columns:
        columns, units = known.standardisation["columns"], known.standardisation.get("units", {})
    elif columns:
        tables = [part.inputs for part in parts if isinstance(part.inputs, Columns)]
        counts_of = {name: _counts(tables, name, kind) for name, kind in columns.items()}
        _refuse_personal(corpus.origin, tables[0], columns, counts_of, min_rows)
        columns = dict(columns)
        for name, kind in columns.items():
            if kind:
                common = are_common(counts_of[name])
                words = [word for word, is_common in zip(kind, common, strict=True) if is_common]
                has_others = counts_of[name][~common].sum() >= min_rows
                has_others = not is_one_number(words) if noisy else has_others
                columns[name] = in_order([*words, *[OTHER] * bool(has_others)])
            elif not noisy and counts_of[name].sum() < min_rows:
                columns[name] = []
        units = {name: unit for name, unit in units.items() if columns.get(name) != []}
    label_sets = {} if noisy else schema.label_sets
    return replace(schema, columns=columns, units=units, label_sets=label_sets, notes=[])


def _unlisted(
    corpus: Corpus, known: Encoding | None, *, is_noisy: bool
) -> list[tuple[str, str, list[str], list[str]]]:
    """The option, the samples' field, the names, and those of them that are public already."""
    is_plain = is_noisy and bool(_yes_and_no(corpus))
    found = [
        ("classes", "labels", corpus.class_names, known.class_names if known else []),
        ("groups", "groups", corpus.group_names or [], (known and known.group_names) or []),
    ]
    are_listed = (corpus.has_public_classes or is_plain, corpus.has_stated_groups)
    return [
        each
        for each, is_listed in zip(found, are_listed, strict=True)
        if not is_listed and (positions(each[2], each[3]) < 0).any()
    ]


def _yes_and_no(corpus: Corpus) -> list[str] | None:
    """Both names, whether the site has one or both, so that they say nothing of a row."""
    own = set(map(fold, corpus.class_names))
    # A lone 1 goes with 0, so -1 would show.
    pairs = (pair for pair in CONVENTIONS if own <= pair and "-1" not in pair)
    return None if corpus.has_public_classes else next(map(in_order, pairs), None)


def _counts(tables: list[Columns], name: str, kind: list[str] | None) -> np.ndarray:
    """The rows that have each category, or else those that have a number."""
    counts = np.zeros(len(kind) if kind else 1, dtype=np.int64)
    for values, categories, _ in (table.find(name) for table in tables):
        if categories is not None:
            np.add.at(counts, positions(categories, kind or [])[values[values >= 0]], 1)
        elif not kind:
            counts += np.count_nonzero(~np.isnan(values))
    return counts


def _refuse_personal(
    origin: str, table: Columns, kinds: Kinds, counts: dict[str, np.ndarray], min_rows: int
) -> None:
    stated = set(map(fold, table.stated.categorical))
    personal = [
        name
        for name, kind in kinds.items()
        if len(kind or ()) > _FEWEST_NAMES and fold(name) not in stated
        if _PERSONAL.search(name)
        or (len(counts[name]) > 2 * _FEWEST_NAMES and counts[name].mean() < 2 * min_rows)
    ]
    if personal:
        raise DminimaxError(
            f"{origin}: these columns look like names or ids, which must not leave the site: "
            f"{', '.join(personal)}. Leave them out with "
            f"{option_words('ignore', [*table.stated.ignore, *personal])}. If one holds categories "
            "that the other sites may know of, name it in data.categorical"
        )
