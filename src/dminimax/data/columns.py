"""A table's feature columns: each holds numbers or categories, perhaps with gaps."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dminimax.data.cells import MISSING, Cells
from dminimax.data.names import fold, in_order, name_of, positions
from dminimax.errors import DminimaxError
from dminimax.files.sheet import is_number

MOST_CATEGORIES = 300
MOST_STATED_CATEGORIES = 10_000
_FEWEST_IDS = 10  # in a smaller table, every word may well occur once
_STRAY_SHARE = 0.2  # of the cells; with more words than that, the numbers are codes among them
_MOST_CODES = 20


class Column(NamedTuple):
    """Numbers with NaN for a gap, or positions among `categories` with -1 for one."""

    values: np.ndarray
    categories: list[str] | None = None


@dataclass(frozen=True)
class Columns:
    """A table's inputs until the sites have agreed on how to encode them."""

    by_name: dict[str, Column]

    @property
    def shape(self) -> tuple[int, ...]:
        return len(next(iter(self.by_name.values())).values), len(self.by_name)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        raise TypeError("a table must be encoded before it is read")


def read_features(
    cells: Cells, names: Sequence[str], categorical: Sequence[str], ignored: Sequence[str]
) -> Columns:
    stated = set(map(fold, categorical))
    columns = {name: _read(cells, name, fold(name) in stated) for name in names}
    if unfit := [name for name, column in columns.items() if column is None]:
        listed = ",".join(n if n.isidentifier() else repr(n) for n in (*ignored, *unfit))
        raise DminimaxError(
            f"{cells.path}: these columns look like ids or free text: {', '.join(unfit)}. Leave "
            f"them out with {shlex.quote(f'data.ignore=[{listed}]')}. To use one all the same, "
            "name it in data.categorical, or as data.text for a language model"
        )
    return Columns({name: column for name, column in columns.items() if column is not None})


def read_numbers(cells: Cells, name: str) -> np.ndarray:
    column = _read(cells, name, is_categorical=False, must_be_numbers=True)
    assert column is not None
    return column.values


def _read(
    cells: Cells, name: str, is_categorical: bool, must_be_numbers: bool = False
) -> Column | None:
    series = cells.frame[name]
    if series.dtype.kind in "biuf" and not is_categorical:
        return _finite(cells, name, series.to_numpy(np.float64, na_value=np.nan))
    try:
        codes, texts = cells.words(name)
    except TypeError as error:
        raise DminimaxError(
            f"{cells.path}: the column {name!r} holds lists or records; name it in data.ignore"
        ) from error
    if not is_categorical:
        numbers = list(map(cells.number, texts))
        is_word = np.array([number is None for number in numbers])
        values = np.array(numbers, dtype=np.float64)
        if not is_word.any():
            return _finite(cells, name, values[codes])
        counts, is_value = np.bincount(codes, minlength=len(texts)), ~np.isnan(values)
        words, others = counts[is_word].sum(), counts[is_value].sum()
        are_few = words <= max(1, _STRAY_SHARE * (words + others)) and others
        are_many = is_value.sum() > max(_MOST_CODES, is_word.sum())
        only_odd_numbers = all(is_number(texts[code]) for code in np.flatnonzero(is_word))
        if must_be_numbers or are_few or are_many or only_odd_numbers:
            _refuse_words(cells, name, is_word[codes], texts[codes[is_word[codes]][0]])
    are_ids = len(texts) > max(_FEWEST_IDS, len(codes) / 2) or len(texts) > MOST_CATEGORIES
    if are_ids and not is_categorical:
        return None
    if len(texts) > MOST_STATED_CATEGORIES:
        raise DminimaxError(
            f"{cells.path}: the column {name!r} has {len(texts):,} categories; the limit is "
            f"{MOST_STATED_CATEGORIES:,}"
        )
    names = [name_of(text) for text in texts]
    categories = in_order(name for name in names if name not in MISSING)
    return Column(positions(names, categories)[codes], categories)


def _finite(cells: Cells, name: str, values: np.ndarray) -> Column:
    if (huge := np.abs(values) > np.finfo(np.float32).max).any():
        raise DminimaxError(
            f"{cells.place(huge, name)}: {values[huge][0]:g} is infinite or too large; correct "
            "it, or name the column in data.ignore"
        )
    return Column(values)


def _refuse_words(cells: Cells, name: str, rows: np.ndarray, first: str) -> None:
    if is_number(first) and cells.decimal is None:
        cause = "may have a decimal comma or a thousands separator. Set data.decimal=comma or point"
    elif is_number(first):
        mark = "commas" if cells.decimal == "," else "points"
        cause = f"is no number in a file of decimal {mark}. Correct it"
    else:
        cause = "is a word among numbers. Correct it or leave the cell empty"
    raise DminimaxError(
        f"{cells.place(rows, name)}: {first[:60]!r} {cause}, or name the column in data.ignore or "
        "data.categorical"
    )
