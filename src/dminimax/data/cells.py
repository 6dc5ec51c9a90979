"""One file's cells, by named column and numbered line, whatever the file's format."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dminimax.data.names import fold
from dminimax.errors import DminimaxError, OptionError, requiring, suggest
from dminimax.files.opening import TextFile
from dminimax.files.sheet import Sheet, is_number

MAX_BYTES = 2**32
MISSING = ("", "?", "NA", "N/A", "n/a", "na", "NaN", "nan", "NULL", "null", "#N/A", ".", "-")
_MOST_LISTED_LINES = 5


def _number(mark: str, grouping: str) -> re.Pattern[str]:
    whole = rf"(?:[1-9]\d{{0,2}}(?:[{grouping}' \xa0\u202f]\d{{3}})+|\d+)"
    return re.compile(rf"[+\-−]?(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?")


_NUMBERS = {".": _number(".", ","), ",": _number(",", ".")}


class Cells:
    """`frame` is indexed by line or row. `decimal` is the decimal mark, where that is known."""

    def __init__(self, path: object, frame: Any, decimal: str | None, unit: str = "line") -> None:
        self.path, self.frame, self.decimal, self._unit = path, frame, decimal, unit
        self._spelling = {fold(name): name for name in frame.columns}
        if frame.empty:
            raise DminimaxError(f"{path} has no rows under its header")

    def find(self, name: str) -> str | None:
        """The column's name as the file spells it."""
        return self._spelling.get(fold(name))

    def require(self, option: str, name: str) -> str:
        if (column := self.find(name)) is None:
            raise _no_column(option, self.path, name, list(self.frame.columns))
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
        mark = self.decimal or "."
        if not _NUMBERS[mark].fullmatch(text) or (not self.decimal and "," in text):
            return {"true": 1.0, "false": 0.0}.get(text.lower())
        return float(re.sub(rf"[^\deE+\-{mark}]", "", text.replace("−", "-")).replace(mark, "."))

    def place(self, rows: np.ndarray, column: str | None = None) -> str:
        """Of the rows that the mask picks."""
        lines = self.frame.index[rows]
        listed = ", ".join(map(str, lines[:_MOST_LISTED_LINES]))
        more = f" and {len(lines) - _MOST_LISTED_LINES:,} more" * (len(lines) > _MOST_LISTED_LINES)
        where = f"{self.path}, {self._unit}{'s' * (len(lines) > 1)} {listed}{more}"
        return where if column is None else f"{where}, column {column!r}"


def read_delimited(
    path: Path, as_text: Sequence[str], *, header: bool, encoding: str, decimal: str | None
) -> Cells:
    """The header is the row that names the first of the columns that are kept `as_text`."""
    remedy = "name its encoding, as in data.encoding=latin-1 or data.encoding=utf-16"
    wanted = fold(as_text[0])
    sheet = Sheet(
        TextFile(path, MAX_BYTES, remedy, encoding),
        (lambda cells: wanted in map(fold, cells)) if header else None,
    )
    first, body = sheet.head[sheet.start], sheet.head[sheet.start + header :]
    if header and not sheet.has_header:
        hint = ". If it has no header, set data.header=false" * any(map(is_number, first.cells))
        raise _no_column("label", path, as_text[0], first.cells, hint)
    if not body:
        raise DminimaxError(f"{path} has no rows under its header")
    names = _names(first.cells, body) if header else list(map(str, range(len(first.cells))))
    texts = {fold(name) for name in as_text}
    dtype = {place: str for place, name in enumerate(names) if fold(name) in texts}
    missing = {place: [""] if place in dtype else MISSING for place in range(len(names))}
    seen = [cell for row in body for cell in row.cells]
    decimal = decimal or _decimal_mark(seen)

    def parse(types: Any) -> Any:
        return sheet.frame(first.line + header, len(names), dtype=types, na_values=missing)

    frame = parse(str if decimal == "," else dtype)
    if decimal is None:  # the evidence may come further down
        others = frame.drop(columns=list(dtype)).select_dtypes(exclude=["number", "bool"])
        decimal = _decimal_mark(str(c) for _, cells in others.items() for c in cells.unique())
        frame = parse(str) if decimal == "," else frame
    if decimal is None and sheet.separator == ";":
        decimal = _decimal_mark_by_fractions(path, frame, seen)
    return Cells(path, _named(frame, names, path, has_header=header), decimal)


def read_parquet(path: Path) -> Cells:
    with requiring("datasets"):
        import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(path)
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        if sum(group.total_byte_size for group in groups) > MAX_BYTES:
            raise DminimaxError(f"{path} holds more than the limit of {MAX_BYTES >> 20:,} MiB")
        frame = file.read().to_pandas()
    except (pyarrow.ArrowException, OSError) as error:
        raise DminimaxError(f"{path} is not a readable Parquet file: {error}") from error
    return from_frame(path, frame)


def from_frame(origin: object, frame: Any) -> Cells:
    frame = frame.reset_index(drop=all(name is None for name in frame.index.names))
    frame.index += 1
    return Cells(origin, frame.set_axis(_distinct(map(str, frame.columns)), axis=1), ".", "row")


def _no_column(option: str, path: object, name: str, columns: list[str], hint: str = "") -> Any:
    listed = columns if len(columns) <= 30 else [*columns[:10], "…", *columns[-10:]]
    return OptionError(f"{option}: {path} has no column {name!r}; {suggest(name, listed)}{hint}")


def _names(header: list[str], body: list[Any]) -> list[str]:
    """R's write.table leaves the rows' names out of the header."""
    is_short = all(len(row.cells) == len(header) + 1 for row in body) and len(body) > 1
    if is_short and any(row.cells[-1] for row in body):
        header = ["", *header]
    return _distinct(header)


def _distinct(names: Iterable[str]) -> list[str]:
    """A repeated name becomes name.1, as in pandas."""
    taken: dict[str, str] = {}
    for place, name in enumerate(names):
        unique, count = name, 0
        while fold(unique) in taken:
            count += 1
            unique = f"{name}.{count}"
        taken[fold(unique) or f" {place}"] = unique
    return list(taken.values())


def _named(frame: Any, names: list[str], path: Path, *, has_header: bool) -> Any:
    """Without empty rows and margins, or the rows' numbers, which pandas and R leave unnamed."""
    filled = frame.notna()
    used = filled.any().to_numpy()
    for place, name in enumerate(names):
        if not name and used[place] and any(names[:place]):
            raise DminimaxError(f"{path}: column {place + 1} has values but no name")
    kept = [place for place, name in enumerate(names) if (name if has_header else used[place])]
    rows = filled.any(axis=1)
    frame = frame if len(kept) == len(names) else frame[kept]
    frame.columns = [names[place] for place in kept]
    return frame if rows.all() else frame[rows]


def _decimal_mark(cells: Iterable[str]) -> str | None:
    """The one under which some cell is a number that is none under the other. 1,234 is silent."""
    votes = {".": 0, ",": 0}
    for cell in cells:
        if len(marks := [mark for mark in votes if _NUMBERS[mark].fullmatch(cell.strip())]) == 1:
            votes[marks[0]] += 1
    return max(votes, key=votes.__getitem__) if any(votes.values()) else None


def _decimal_mark_by_fractions(path: Path, frame: Any, seen: list[str]) -> str | None:
    """Semicolons come from countries in which 45.000 may be forty-five thousand."""
    values = frame.select_dtypes("float").abs().to_numpy()
    if ((values % 1 > 0) & ((values < 1) | (values >= 1000) | (values.round(3) != values))).any():
        return "."
    if unclear := [cell for cell in seen if "." in cell and _NUMBERS[","].fullmatch(cell)]:
        raise DminimaxError(
            f"{path}: the point in {unclear[0]} may be a decimal mark or may separate thousands; "
            "set data.decimal=point or data.decimal=comma"
        )
    return None
