"""From a table's columns to a model's inputs, the same way on every node.

Categories become one-hot features. Every feature is centred on its mean over all nodes' training
rows, which a missing value takes too, and numbers are scaled to unit variance.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from dminimax.data.columns import Column
from dminimax.data.dates import DATE
from dminimax.data.names import fold, in_order, positions
from dminimax.encoding import Kinds, Standardisation
from dminimax.errors import DminimaxError

MOST_VALUES = 2**32
OTHER = "(other)"  # stands for the categories that are too rare to leave their sites
_ROWS_AT_ONCE = 2**14


def unite_units(tables: Sequence[tuple[str, Mapping[str, str]]]) -> dict[str, str]:
    """A file may leave a unit out, unless its numbers could then be on another scale."""
    seen: dict[str, tuple[str, str, str]] = {}
    for origin, units in tables:
        for name, unit in units.items():
            _, agreed, first = seen.setdefault(fold(name), (name, unit, origin))
            if unit != agreed and ((unit and agreed) or (unit or agreed) in ("%", "‰", DATE)):
                ours, theirs = (f"the unit {u!r}" if u else "no unit" for u in (agreed, unit))
                raise DminimaxError(
                    f"the column {name!r} has {ours} in {first}, but {theirs} in {origin}; write "
                    "it in one way"
                )
            if unit and not agreed:
                seen[fold(name)] = name, unit, origin
    return {name: unit for name, unit, _ in seen.values()}


def unite_kinds(tables: Sequence[tuple[str, Kinds]]) -> Kinds:
    """Of several files, each with its name. Columns are matched in any order and letter case."""
    first, united = (tables[0][0], dict(tables[0][1])) if tables else ("", {})
    for origin, kinds in tables[1:]:
        for owner, own, rest in ((first, united, kinds), (origin, kinds, united)):
            known = set(map(fold, rest))
            if extra := [name for name in own if fold(name) not in known]:
                raise DminimaxError(
                    f"the features differ: {first} has {len(united)} and {origin} has "
                    f"{len(kinds)}; only {owner} has the column {extra[0]!r}"
                )
        theirs = {fold(name): kind for name, kind in kinds.items()}
        for name, ours in united.items():
            other = theirs[fold(name)]
            if ours is not None and other is not None:
                united[name] = in_order([*ours, *other])
            elif not (words := ours or other or []):  # one of them has no value at all
                united[name] = None
            else:
                raise DminimaxError(
                    f"the column {name!r} holds numbers in one of {first} and {origin}, and words "
                    f"such as {words[0]!r} in the other. Correct it, or name the column in "
                    "data.ignore or data.categorical"
                )
    return united


def is_one_number(kind: list[str] | None) -> bool:
    """Numbers, or yes and no."""
    return set(map(fold, kind or ())) <= {"yes", "no"}


def indicators(kinds: Kinds) -> dict[str, list[str | None]]:
    """Each column's features: one for each category, or a single one."""
    return {n: [*kind] if kind and not is_one_number(kind) else [None] for n, kind in kinds.items()}


def standardisation(mean: np.ndarray, scale: np.ndarray, kinds: Kinds) -> Standardisation:
    """A rare category is not scaled, or it would dwarf the other features. Numbers whose scale is
    NaN count for nothing."""
    features = [(name, each) for name, own in indicators(kinds).items() for each in own]
    unscaled = {name for (name, _), each in zip(features, scale, strict=True) if np.isnan(each)}
    kinds = {n: [] if n in unscaled and kind is None else kind for n, kind in kinds.items()}
    is_category = np.array([category is not None for _, category in features])
    mean, scale = (
        np.where(np.isnan(scale), 0, mean),
        np.where(is_category | np.isnan(scale), 1, scale),
    )
    return {
        "mean": mean.tolist(),
        "scale": scale.tolist(),
        "features": [name if each is None else f"{name}={each}" for name, each in features],
        "columns": kinds,
    }


def matrix_of(columns: Any, standardised: Standardisation) -> np.ndarray:
    count, width = columns.shape[0], len(standardised["features"])
    if count * width > MOST_VALUES:
        raise DminimaxError(
            f"the table would become {count:,} rows of {width:,} features, which is over the limit "
            f"of {MOST_VALUES:,} values; leave out columns with data.ignore"
        )
    mean, scale = np.array([standardised["mean"], standardised["scale"]])[:, :, None]
    matrix = np.empty((count, width), dtype=np.float32)
    for start in range(0, count, _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        block = (np.stack([*features_of(columns, standardised["columns"], rows)]) - mean) / scale
        np.copyto(block, 0, where=np.isnan(block))
        matrix[rows] = block.T
    return matrix


def features_of(columns: Any, kinds: Kinds, rows: np.ndarray | slice) -> Iterator[np.ndarray]:
    for name, categories in indicators(kinds).items():
        column = columns.find(name)
        values = values_in(column._replace(values=column.values[rows]), kinds[name])
        for place, category in enumerate(categories):
            yield values if category is None else np.where(values >= 0, values == place, np.nan)


def values_in(column: Column, kind: list[str] | None) -> np.ndarray:
    """Numbers, or positions among the agreed categories, with NaN for a gap."""
    if column.categories is None:
        return column.values if kind != [] else np.full_like(column.values, np.nan)
    agreed = kind if kind and not is_one_number(kind) else ["no", "yes"]
    places = positions(column.categories, agreed)
    unknown = agreed.index(OTHER) if OTHER in agreed else np.nan
    return np.append(np.where(places < 0, unknown, places), np.nan)[column.values]
