"""A table's feature columns: each holds numbers, dates or categories, perhaps with gaps."""

import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dminimax.data.cells import MISSING, NUMBERS, Cells, Words
from dminimax.data.dates import DATE, read_dates
from dminimax.data.names import as_number, fold, in_order, name_of, positions
from dminimax.data.quantities import without_units
from dminimax.data.suspects import are_ids, wild_values
from dminimax.encoding import Kinds
from dminimax.errors import DminimaxError

MOST_CATEGORIES = 300
MOST_STATED_CATEGORIES = 10_000
_FEWEST_IDS = 10  # in a smaller table, every word may well occur once
_STRAY_SHARE = 0.2  # of the cells; with more words than that, the numbers are codes among them
_MOST_CODES = 20


class Column(NamedTuple):
    """Numbers with NaN for a gap, or positions among `categories` with -1 for one."""

    values: np.ndarray
    categories: list[str] | None = None
    unit: str = ""


@dataclass(eq=False)
class Columns:
    """A table's inputs until the sites have agreed on how to encode them."""

    by_name: dict[str, Column]
    stated: "Stated"

    def __post_init__(self) -> None:
        self._folded = {fold(name): column for name, column in self.by_name.items()}

    def find(self, name: str) -> Column:
        """In any letter case."""
        return self._folded[fold(name)]

    @cached_property
    def kinds(self) -> Kinds:
        return {
            name: [] if categories is None and np.isnan(values).all() else categories
            for name, (values, categories, _) in self.by_name.items()
        }

    @property
    def units(self) -> dict[str, str]:
        """Of the columns that have numbers, with "" for none."""
        return {name: self.by_name[name].unit for name, kind in self.kinds.items() if kind is None}

    @property
    def shape(self) -> tuple[int, ...]:
        return len(next(iter(self.by_name.values())).values), len(self.by_name)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        raise TypeError("a table must be encoded before it is read")


@dataclass
class Stated:
    """What the user, or a trained model, says of the columns. See `tables.Roles`."""

    ignore: list[str]
    categorical: list[str]
    numeric: list[str]
    missing: list[str]


def read_features(
    cells: Cells, names: Sequence[str], stated: Stated, labels: np.ndarray | None
) -> Columns:
    categorical, numeric = (set(map(fold, each)) for each in (stated.categorical, stated.numeric))
    columns, unfit = {}, []
    for name in names:
        is_numeric = fold(name) in numeric
        column = _read(cells, name, stated.missing, fold(name) in categorical, is_numeric)
        is_guessed = column and not (is_numeric or column.categories or column.unit)
        if not column or (is_guessed and are_ids(name, column.values, labels)):
            unfit.append(name)
        else:
            columns[name] = column
    if unfit:
        raise DminimaxError(
            f"{cells.path}: these columns look like ids or free text: {', '.join(unfit)}. Leave "
            f"them out with {option_words('ignore', [*stated.ignore, *unfit])}. To use one all the "
            "same, name it in data.categorical or data.numeric, or as a language model's data.text"
        )
    _refuse_wild(cells, columns, stated)
    return Columns(columns, stated)


def read_targets(cells: Cells, name: str, stated: Stated) -> Column:
    column = _read(cells, name, [], is_categorical=False, must_be_numbers=True)
    assert column is not None
    _refuse_wild(cells, {name: column}, stated)
    return column


def _read(
    cells: Cells, name: str, missing: list[str], is_categorical: bool, must_be_numbers: bool
) -> Column | None:
    series = cells.frame[name]
    if series.dtype.kind in "biuf" and not is_categorical:
        return _numbers(cells, name, series.to_numpy(np.float64, na_value=np.nan), missing)
    try:
        words = Words(cells, name)
    except TypeError as error:
        raise DminimaxError(
            f"{cells.path}: the column {name!r} holds lists or records; name it in data.ignore"
        ) from error
    if missing:
        is_value = positions(map(name_of, words.texts), missing) < 0
        words.texts = np.where(is_value, words.texts, "").tolist()
    codes, texts = words.codes, words.texts
    if not is_categorical and (found := _as_numbers(words, must_be_numbers)):
        return _numbers(cells, name, found.values[codes], missing, found.unit)
    is_free = len(texts) > max(_FEWEST_IDS, len(codes) / 2) or len(texts) > MOST_CATEGORIES
    if is_free and not is_categorical:
        return None
    if len(texts) > MOST_STATED_CATEGORIES:
        raise DminimaxError(
            f"{cells.path}: the column {name!r} has {len(texts):,} categories; the limit is "
            f"{MOST_STATED_CATEGORIES:,}"
        )
    names = [name_of(text) for text in texts]
    categories = in_order(name for name in names if name not in MISSING)
    return Column(positions(names, categories)[codes], categories)


def _as_numbers(words: Words, must_be: bool) -> Column | None:
    """A value for each of the texts, or None if they are categories."""
    cells, name, texts = words.cells, words.column, words.texts
    numbers, units = list(map(cells.number, texts)), list[str]()
    if None in numbers:
        known = [text not in MISSING for text in texts]
        if (days := read_dates(words, np.array(known))) is not None:
            return Column(days, unit=DATE)
        texts, units = without_units(texts, known)
        if len(units) > 1 and (must_be or len(texts) > _MOST_CODES):
            listed = " and ".join(repr(unit) if unit else "none" for unit in units[:2])
            raise DminimaxError(
                f"{cells.path}: the column {name!r} has numbers in different units, such as "
                f"{listed}. Convert them, or name the column in data.ignore or data.categorical"
            )
        is_code = re.fullmatch(r"[a-z]|x\d+", "".join(units))  # as in 4G, or 4x4
        if len(units) > 1 or (is_code and not must_be and len(texts) <= _MOST_CODES):
            return None
        numbers = list(map(cells.number, texts))
    is_word = np.array([number is None for number in numbers])
    values = np.array(numbers, dtype=np.float64)
    if not is_word.any():
        return Column(values, unit="".join(units))
    counts, is_value = np.bincount(words.codes, minlength=len(texts)), ~np.isnan(values)
    strays, others = counts[is_word].sum(), counts[is_value].sum()
    are_few = strays <= max(1, _STRAY_SHARE * (strays + others)) and others
    are_many = is_value.sum() > max(_MOST_CODES, is_word.sum())
    only_odd_numbers = all(_is_number(texts[code]) for code in np.flatnonzero(is_word))
    if must_be or are_few or are_many or only_odd_numbers:
        cause = _why_no_number(texts[is_word.argmax()], cells.dialect.decimal)
        words.refuse(is_word, f"{cause}, or name the column in data.ignore or data.categorical")
    return None


def _numbers(
    cells: Cells, name: str, values: np.ndarray, missing: list[str], unit: str = ""
) -> Column:
    if codes := [number for number in map(as_number, missing) if number is not None]:
        values = values if unit == DATE else np.where(np.isin(values, codes), np.nan, values)
    if (huge := np.abs(values) > np.finfo(np.float32).max).any():
        raise DminimaxError(
            f"{cells.place(huge, name)}: {values[huge][0]:g} is infinite or too large; correct "
            "it, or name the column in data.ignore"
        )
    return Column(values, None, unit)


def _is_number(text: str) -> bool:
    """Under either decimal mark."""
    return any(pattern.fullmatch(text) for pattern in NUMBERS.values())


def _why_no_number(text: str, decimal: str | None) -> str:
    if not _is_number(text):
        return "is a word among numbers. Correct it, list it in data.missing"
    if decimal is None:
        return "may have a decimal comma or a thousands separator. Set data.decimal=comma or point"
    mark = "commas" if decimal == "," else "points"
    return f"is no number in a file of decimal {mark}. Correct it"


def _refuse_wild(cells: Cells, columns: dict[str, Column], stated: Stated) -> None:
    numeric = set(map(fold, stated.numeric))
    doubtful = {n: c for n, c in columns.items() if not c.categories and fold(n) not in numeric}
    if not (wild := {n: found for n, c in doubtful.items() if (found := wild_values(c.values))}):
        return
    name, found = next(iter(wild.items()))
    rows = np.isin(columns[name].values, found)
    cell = str(cells.frame[name][rows].iloc[0])
    codes = [name_of(each) for n in wild for each in wild[n] if columns[n].unit != DATE]
    missing = dict.fromkeys([*stated.missing, *codes, *[cell] * (columns[name].unit == DATE)])
    raise DminimaxError(
        f"{cells.place(rows, name)}: {name_of(cell)} lies so far from the other values that it "
        "would flatten them. If it stands for a missing value, add "
        f"{option_words('missing', missing)}; if it is real, add "
        f"{option_words('numeric', [*stated.numeric, *wild])}"
    )


def option_words(key: str, names: Iterable[str]) -> str:
    listed = (n if n.isidentifier() or as_number(n) is not None else repr(n) for n in names)
    return shlex.quote(f"data.{key}=[{','.join(listed)}]")
