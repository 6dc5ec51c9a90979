"""One file's cells, by named column and numbered line, whatever the file's format."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dminimax.data.names import fold, listed, name_of
from dminimax.errors import DminimaxError, OptionError, suggest

MISSING = ("", "?", "NA", "N/A", "n/a", "na", "NaN", "nan", "NULL", "null", "#N/A", ".", "-")


def _number(mark: str, grouping: str) -> re.Pattern[str]:
    whole = rf"(?:[1-9]\d{{0,2}}(?:[{grouping}' \xa0\u202f]\d{{3}})+|\d+)"
    return re.compile(rf"[+\-−]?(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?")


NUMBERS = {".": _number(".", ","), ",": _number(",", ".")}


@dataclass
class Dialect:
    """How one file writes its values, as far as is known. Its batches of rows share it."""

    decimal: str | None = "."
    dates: str | None = None


class Cells:
    """`frame` is indexed by line or row."""

    def __init__(self, path: object, frame: Any, dialect: Dialect, unit: str = "line") -> None:
        self.path, self.frame, self.dialect, self._unit = path, frame, dialect, unit
        self._spelling = {fold(name): name for name in frame.columns}
        if frame.empty:
            raise DminimaxError(f"{path} has no rows under its header")

    def with_frame(self, frame: Any) -> "Cells":
        return Cells(self.path, frame, self.dialect, self._unit)

    def find(self, name: str) -> str | None:
        """The column's name as the file spells it."""
        return self._spelling.get(fold(name))

    def require(self, option: str, name: str) -> str:
        if (column := self.find(name)) is None:
            raise no_column(option, self.path, name, list(self.frame.columns))
        return column

    def number(self, text: str) -> float | None:
        """NaN for a missing value, and None for a word."""
        if text in MISSING:
            return np.nan
        mark = self.dialect.decimal or "."
        if not NUMBERS[mark].fullmatch(text) or (not self.dialect.decimal and "," in text):
            return {"true": 1.0, "false": 0.0}.get(text.lower())
        return float(re.sub(rf"[^\deE+\-{mark}]", "", text.replace("−", "-")).replace(mark, "."))

    def place(self, rows: np.ndarray, column: str | None = None) -> str:
        """Of the rows that the mask picks."""
        lines = self.frame.index[rows]
        where = f"{self.path}, {self._unit}{'s' * (len(lines) > 1)} {listed(lines, 5)}"
        return where if column is None else f"{where}, column {column!r}"


class Words:
    """A column's distinct cells as `texts`, and which each row has as `codes`. A gap is ""."""

    def __init__(self, cells: Cells, column: str) -> None:
        import pandas as pd

        codes, found = pd.factorize(cells.frame[column])
        self.texts = [str(cell).strip() for cell in found.tolist()] + [""] * int(codes.min() < 0)
        self.cells, self.column, self.codes = cells, column, codes % len(self.texts)

    @cached_property
    def names(self) -> list[str]:
        """Of the texts as labels, which are the same under either decimal mark."""

        def with_point(text: str) -> object:
            has_mark = ("," in text or "." in text) and text not in MISSING
            return number if has_mark and (number := self.cells.number(text)) is not None else text

        has_commas = self.cells.dialect.decimal == ","
        return [name_of(with_point(text) if has_commas else text) for text in self.texts]

    def refuse(self, faulty: Any, cause: str) -> None:
        """The rows, if any, whose text is the one with this code, or among those of this mask."""
        if (rows := np.isin(self.codes, np.arange(len(self.texts))[faulty])).any():
            text = self.texts[self.codes[rows][0]]
            raise DminimaxError(f"{self.cells.place(rows, self.column)}: {text[:60]!r} {cause}")


def from_frame(origin: object, frame: Any, dialect: Dialect | None = None, first: int = 1) -> Cells:
    frame = frame.reset_index(drop=all(name is None or name in frame for name in frame.index.names))
    frame.index += first
    named = frame.set_axis(distinct(map(str, frame.columns)), axis=1)
    return Cells(origin, named, dialect or Dialect(), "row")


def no_column(option: str, path: object, name: str, columns: list[str], hint: str = "") -> Any:
    shown = columns if len(columns) <= 30 else [*columns[:10], "…", *columns[-10:]]
    return OptionError(f"{option}: {path} has no column {name!r}; {suggest(name, shown)}{hint}")


def distinct(names: Iterable[str]) -> list[str]:
    """A repeated name becomes name.1, as in pandas."""
    taken: dict[str, str] = {}
    for place, name in enumerate(names):
        unique, count = name, 0
        while fold(unique) in taken:
            count += 1
            unique = f"{name}.{count}"
        taken[fold(unique) or f" {place}"] = unique
    return list(taken.values())
