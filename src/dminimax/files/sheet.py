"""Delimited text: the one place that finds a separator and a header. pandas does the rest."""

import csv
import itertools
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from dminimax.errors import DminimaxError
from dminimax.files.opening import TextFile

SPACES = " "
_SEPARATORS = ("\t", ";", "|", ",", SPACES)  # in the order that settles a tie
_LINES_SEEN = 200
_NUMBER = re.compile(r"[+\-−]?(\d(?:[\d.,]*\d)?\.?|[.,]\d+)([eE][+-]?\d+)?(/\d+)?")


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def width(self) -> int:
        return sum(map(bool, self.cells))


class Sheet:
    """A table as people save it, perhaps under a title. `head` has its first rows with content.

    Args:
        is_header: recognises the header. Without it, or if no row is one, the table starts at
            the first row that has its full width.
        clean: what to make of each line first, such as dropping a comment.
    """

    def __init__(
        self,
        file: TextFile,
        is_header: Callable[[list[str]], bool] | None = None,
        clean: Callable[[str], str] = str,
    ) -> None:
        self.file, self._clean = file, clean
        readings = {separator: self._head(separator) for separator in _SEPARATORS}
        if not any(readings.values()):
            raise DminimaxError(f"{file.path} is empty")
        headers = {
            separator: place
            for separator, rows in readings.items()
            if is_header and (place := _header_among(rows, is_header)) is not None
        }
        fitting = {s: p for s, p in headers.items() if _excess(readings[s][p], readings[s]) <= 1}
        headers = fitting or headers
        if len(headers) > 1 or (not headers and _fit(readings["\t"])[0]):
            readings[SPACES] = []  # a cell may hold spaces, so they are the last resort
        self.separator = max(
            [each for each in headers or readings if readings[each]],
            key=lambda each: _fit(readings[each][headers.get(each, 0) :]),
        )
        self.has_header = bool(headers)
        self.head = readings[self.separator]
        self.start = headers[self.separator] if headers else _first_full(self.head)

    def rows(self) -> Iterator[Row]:
        """All that have content, cell by cell. For small files."""
        with self.file.open() as stream:
            try:
                yield from _split(map(self._clean, stream), self.separator)
            except csv.Error as error:
                raise DminimaxError(f"{self.file.path} is not a regular table: {error}") from error

    def frame(self, first_line: int, width: int, **options: Any) -> Any:
        """From this line on, with columns by position and the line numbers as the index."""
        import pandas as pd

        with self.file.open() as stream, warnings.catch_warnings():
            warnings.simplefilter("error", pd.errors.ParserWarning)
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)
            for _ in range(first_line - 1):  # pandas' own skipping minds a title's quotes
                stream.readline()
            try:
                frame = pd.read_csv(
                    stream,
                    sep=r"\s+" if self.separator == SPACES else self.separator,
                    names=range(width),
                    index_col=False,
                    keep_default_na=False,
                    skip_blank_lines=False,
                    skipinitialspace=True,
                    **options,
                )
            except (pd.errors.ParserWarning, pd.errors.ParserError) as error:
                wide = (row.line for row in self.rows() if any(row.cells[width:]))
                if line := next((line for line in wide if line >= first_line), None):
                    cause = f"line {line} has more cells than the table's {width} columns"
                else:
                    cause = str(error).rpartition("C error: ")[2].strip()
                raise DminimaxError(f"{self.file.path} is not a regular table: {cause}") from error
        frame.index += first_line
        return frame

    def _head(self, separator: str) -> list[Row]:
        with self.file.open() as stream:
            try:
                rows = _split(map(self._clean, stream), separator)
                return list(itertools.islice(rows, _LINES_SEEN))
            except csv.Error:  # with the wrong separator, a wide row is one huge cell
                return []


def is_number(cell: str) -> bool:
    """In any convention."""
    return bool(_NUMBER.fullmatch(cell))


def _split(lines: Iterator[str], separator: str) -> Iterator[Row]:
    if separator == SPACES:
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    for cells in reader:
        if any(cells := [cell.strip() for cell in cells]):
            yield Row(reader.line_num, cells)


def _header_among(rows: list[Row], is_header: Callable[[list[str]], bool]) -> int | None:
    """A title may look like one too, but has another width than the rows below."""
    places = [place for place, row in enumerate(rows) if row.width > 1 and is_header(row.cells)]
    return min(places, key=lambda place: _excess(rows[place], rows), default=None)


def _excess(row: Row, rows: list[Row]) -> int:
    return abs(len(row.cells) - _usual_length(rows))


def _usual_length(rows: list[Row]) -> int:
    return max(Counter(len(row.cells) for row in rows).items(), key=lambda pair: pair[::-1])[0]


def _first_full(rows: list[Row]) -> int:
    """A spreadsheet pads a title to the table's width, but leaves the other cells empty."""
    usual, least = _usual_length(rows), min(2, max(row.width for row in rows))
    full = (i for i, row in enumerate(rows) if len(row.cells) >= usual - 1 and row.width >= least)
    return next(full, 0)


def _fit(rows: list[Row]) -> tuple[bool, float, float]:
    """Whether most rows have one width, and the shares of cells that look whole and are numbers."""
    if not rows or (usual := _usual_length(rows)) == 1:
        return False, -1.0, 0.0
    regular = [row for row in rows if len(row.cells) == usual]
    cells = [cell for row in regular for cell in row.cells[:100] if cell]
    numbers = [is_number(cell) for cell in cells] or [False]
    whole = [n or not re.search("[,;|\t]", cell) for n, cell in zip(numbers, cells, strict=False)]
    return (
        2 * len(regular) >= len(rows),
        round(sum(whole) / len(numbers), 1),
        sum(numbers) / len(numbers),
    )
