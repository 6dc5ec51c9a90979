"""Delimited text: the one place that finds a separator and a header. pandas does the rest."""

import csv
import itertools
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from dminimax.errors import DminimaxError
from dminimax.files.opening import TextFile

SPACES = " "
_SEPARATORS = ("\t", ";", "|", ",", SPACES)  # in the order that settles a tie
_LINES_SEEN = 200
_IF_STRAY = "If quotation marks are ordinary text here, add data.quotes=false"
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
        quotes: whether a quotation mark opens a cell. By default it does, unless it then swallows
            what look like rows, which is refused.
        may_be_one_column: whether a first line that is a header by itself heads one column.
    """

    def __init__(
        self,
        file: TextFile,
        is_header: Callable[[list[str]], bool] | None = None,
        clean: Callable[[str], str] = str,
        *,
        quotes: bool | None = None,
        may_be_one_column: bool = False,
    ) -> None:
        self.file, self._clean, self._quotes = file, clean, quotes
        quoting = csv.QUOTE_NONE if quotes is False else csv.QUOTE_MINIMAL
        self._dialect: dict[str, Any] = {"quoting": quoting, "skipinitialspace": True}
        readings = {separator: self._head(separator) for separator in _SEPARATORS}
        if not any(readings.values()):
            raise DminimaxError(f"{file.path} is empty")
        top = readings["\t"][0].cells if readings["\t"] else []
        if may_be_one_column and is_header and len(top) == 1 and is_header(top):
            self.separator, self.has_header, self.head, self.start = "\t", True, readings["\t"], 0
            return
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
        try:
            yield from self._split(self.separator)
        except csv.Error as error:
            raise DminimaxError(f"{self.file.path} is not a regular table: {error}") from error

    def frames(
        self, first_line: int, width: int, rows: int | None = None, **options: Any
    ) -> Iterator[Any]:
        """From this line on, with columns by position and the line numbers as the index."""
        import pandas as pd

        spare = range(width, max(len(row.cells) for row in self.head))  # rows may end in separators
        options |= {"names": [*range(width), *spare], "index_col": False, "keep_default_na": False}
        options |= {"skip_blank_lines": False, **self._dialect}
        separator = r"\s+" if self.separator == SPACES else self.separator
        with self.file.open() as stream:
            for _ in range(first_line - 1):  # pandas' own skipping minds a title's quotes
                stream.readline()
            with self._parsing(first_line, width):
                reader = pd.read_csv(
                    stream, sep=separator, iterator=True, chunksize=rows, **options
                )
            while True:
                with self._parsing(first_line, width):
                    if (frame := next(reader, None)) is None:
                        return
                    if any((frame.pop(place).fillna("") != "").any() for place in spare):
                        raise pd.errors.ParserError
                frame.index += first_line
                if self._quotes is None:
                    self._refuse_swallowed_rows(frame)
                yield frame

    @contextmanager
    def _parsing(self, first_line: int, width: int) -> Iterator[None]:
        from pandas.errors import DtypeWarning, ParserError, ParserWarning

        with warnings.catch_warnings():
            warnings.simplefilter("error", ParserWarning)
            warnings.simplefilter("ignore", DtypeWarning)
            try:
                yield
            except (ParserWarning, ParserError) as error:
                cause = str(error).rpartition("C error: ")[2].strip()
                wide = (row.line for row in self.rows() if any(row.cells[width:]))
                if unclosed := re.match(r"EOF inside string starting at row (\d+)", cause):
                    line = first_line + int(unclosed[1])
                    cause = f"a quotation mark near line {line} is never closed. {_IF_STRAY}"
                elif line := next((line for line in wide if line >= first_line), 0):
                    cause = f"line {line} has more cells than the table's {width} columns"
                raise DminimaxError(f"{self.file.path} is not a regular table: {cause}") from error

    def _refuse_swallowed_rows(self, frame: Any) -> None:
        """A long text may have a comma on each of its lines, but most of a file's have not."""
        suspects, count, width = [], 0, frame.shape[1]
        for place, cells in frame.select_dtypes(exclude=["number", "bool"]).items():
            for line, cell in cells[cells.astype(str).str.contains("\n", regex=False)].items():
                found = [each.count(self.separator) for each in cell.split("\n")]
                wanted = [width - 1 - place, *[width - 1] * (len(found) - 2), place]
                alike = sum(a == b for a, b in zip(found, wanted, strict=True))
                suspects += [(line, len(found))] * (alike >= 0.8 * len(found) and any(found))
                count += 1
        if suspects and (self.separator == "\t" or 2 * len(suspects) > count):
            line, length = min(suspects)
            raise DminimaxError(
                f"{self.file.path}, line {line}: a quotation mark opens a cell that swallows the "
                f"next {length - 1} line(s), which look like rows. {_IF_STRAY}; if the cell is "
                "meant to be that long, add data.quotes=true"
            )

    def _head(self, separator: str) -> list[Row]:
        try:
            return list(itertools.islice(self._split(separator), _LINES_SEEN))
        except csv.Error:  # with the wrong separator, a wide row is one huge cell
            return []

    def _split(self, separator: str) -> Iterator[Row]:
        with self.file.open() as stream:
            lines: Iterator[str] = map(self._clean, stream)
            if separator == SPACES:
                lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
            reader = csv.reader(lines, delimiter=separator, **self._dialect)
            for cells in reader:
                if any(cells := [cell.strip() for cell in cells]):
                    yield Row(reader.line_num, cells)


def is_number(cell: str) -> bool:
    """In any convention."""
    return bool(_NUMBER.fullmatch(cell))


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
