"""One file's cells, by named column and numbered line, whatever the file's format."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from dminimax.data.names import fold
from dminimax.errors import DminimaxError, OptionError, suggest

MISSING = ("", "?", "NA", "N/A", "n/a", "na", "NaN", "nan", "NULL", "null", "#N/A", ".", "-")
_MOST_LISTED_LINES = 5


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

    def words(self, column: str) -> tuple[np.ndarray, list[str]]:
        """The distinct cells as text, and which of them each row has. An empty cell is ""."""
        import pandas as pd

        codes, cells = pd.factorize(self.frame[column])
        texts = [str(cell).strip() for cell in cells.tolist()]
        return (codes, texts) if codes.min() >= 0 else (codes % (len(texts) + 1), [*texts, ""])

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
        listed = ", ".join(map(str, lines[:_MOST_LISTED_LINES]))
        more = f" and {len(lines) - _MOST_LISTED_LINES:,} more" * (len(lines) > _MOST_LISTED_LINES)
        where = f"{self.path}, {self._unit}{'s' * (len(lines) > 1)} {listed}{more}"
        return where if column is None else f"{where}, column {column!r}"


def from_frame(origin: object, frame: Any, dialect: Dialect | None = None, first: int = 1) -> Cells:
    frame = frame.reset_index(drop=all(name is None or name in frame for name in frame.index.names))
    frame.index += first
    named = frame.set_axis(distinct(map(str, frame.columns)), axis=1)
    return Cells(origin, named, dialect or Dialect(), "row")


def no_column(option: str, path: object, name: str, columns: list[str], hint: str = "") -> Any:
    listed = columns if len(columns) <= 30 else [*columns[:10], "…", *columns[-10:]]
    return OptionError(f"{option}: {path} has no column {name!r}; {suggest(name, listed)}{hint}")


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
