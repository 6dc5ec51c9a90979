"""A file of mixing weights, and what a file of edges shares with it: comments, titles, margins."""

import io
import itertools
import re
from pathlib import Path
from typing import Any

from dminimax.errors import DminimaxError, first_line
from dminimax.files.opening import TextFile
from dminimax.files.sheet import Row, Sheet, is_number
from dminimax.graphs.links import MAX_DENSE_NODES

_MAX_FILE_BYTES = 32 * 2**20
# Comments, and the attributes that networkx appends. #REF! is a spreadsheet's error, to be refused.
_NOISE = re.compile(r"^\s*%.*|(?<![^\W\d])(?!#[A-Z/0]+[!?]|#N/A)#.*|[\s,;]\{.*\}$")


def read_matrix(path: object) -> tuple[Any, list[str] | None]:
    """Also the nodes' labels, if the file has any, as pandas and R add them."""
    file = opened(path)
    if file.format == ".mtx":
        return market_matrix(file, MAX_DENSE_NODES).toarray(), None
    titles, rows = titles_and_rows(Sheet(file, clean=cleaned))
    width = len(rows[-1].cells)
    is_labelled = any(not is_number(row.cells[0]) for row in rows[1:]) or has_row_numbers(rows[1:])
    across = [cell for cell in (titles[-1].cells if titles else ()) if cell]
    if (
        not rows[0].cells[0]
        or len(rows[0].cells) == width - 1 == len(rows) - 1
        or (len(rows) == width + 1 and _are_ids(rows[0].cells))
    ):
        across, rows = [cell for cell in rows[0].cells if cell], rows[1:]
    down = None
    if rows and width == len(rows) + 1 and (is_labelled or has_row_numbers(rows)):
        down, rows = [row.cells[0] for row in rows], [Row(r.line, r.cells[1:]) for r in rows]
    for line, cells in rows:
        if len(cells) != len(rows[0].cells):
            raise DminimaxError(
                f"line {line} has {len(cells)} values, but line {rows[0].line} has "
                f"{len(rows[0].cells)}"
            )
    weights = [[number_in(cell, line) for cell in cells] for line, cells in rows]
    across = across[-len(rows) :] if len(across) - len(rows) in (0, 1) else []
    if down and sorted(down) == sorted(across):  # the columns may be in another order
        places = {label: place for place, label in enumerate(across)}
        weights = [[row[places[label]] for label in down] for row in weights]
    return weights, list(down) if down else None


def opened(path: object) -> TextFile:
    file = Path(str(path)).expanduser()
    return TextFile(file, _MAX_FILE_BYTES, "save it as CSV in UTF-8", errors="backslashreplace")


def cleaned(line: str) -> str:
    return _NOISE.sub("", line.rstrip("\n")) + "\n"


def titles_and_rows(sheet: Sheet) -> tuple[list[Row], list[Row]]:
    """The lines of words above the numbers, if there are numbers, and the rest without margins."""
    rows = list(sheet.rows())
    titles = list(itertools.takewhile(is_title, rows))
    titles = [] if len(titles) == len(rows) else titles
    for _, cells in rows:
        while not cells[-1]:
            cells.pop()
    margin = min(_indent(row) for row in rows[len(titles) :])
    trimmed = [Row(row.line, row.cells[min(margin, _indent(row)) :]) for row in rows]
    return trimmed[: len(titles)], trimmed[len(titles) :]


def market_matrix(file: TextFile, most_nodes: int) -> Any:
    import scipy.io
    import scipy.sparse

    with file.open() as stream:  # Network Repository's first lines have one % too few
        content = re.sub(r"^%MatrixMarket", "%%MatrixMarket", stream.read()).encode()
    try:
        rows, columns, entries, *_ = scipy.io.mminfo(io.BytesIO(content))
        if rows != columns or rows > most_nodes or entries > len(content):
            raise ValueError(
                f"it is {rows:,} by {columns:,}, and must be whole, square and at most "
                f"{most_nodes:,} wide"
            )
        return scipy.sparse.coo_array(scipy.io.mmread(io.BytesIO(content)))
    except (ValueError, TypeError, RuntimeError, OverflowError, MemoryError) as error:
        raise DminimaxError(f"it cannot be read as Matrix Market: {first_line(error)}") from error


def is_title(row: Row) -> bool:
    """Words with no number in front. Anything else is data, and is read or refused."""
    has_words = any(map(str.isalpha, "".join(row.cells)))
    return has_words and not any(is_number(pieces(c)[0]) or c.startswith("#") for c in row.cells)


def _are_ids(cells: list[str]) -> bool:
    return any(cells == [str(i + first) for i in range(len(cells))] for first in (0, 1))


def has_row_numbers(rows: list[Row]) -> bool:
    """Whether the first column numbers the rows."""
    return _are_ids([row.cells[0] for row in rows])


def pieces(cell: str) -> list[str]:
    """The cell split again, for a line that was typed with a separator of its own."""
    return re.split(r"[;|,\s]+", cell)


def number_in(cell: str, line: int) -> float:
    numerator, _, denominator = cell.replace(",", ".").partition("/")
    try:
        return float(numerator) / float(denominator or 1)
    except (ValueError, ZeroDivisionError):
        raise DminimaxError(f"line {line} has {cell[:40]!r} in place of a number") from None


def _indent(row: Row) -> int:
    return next(place for place, cell in enumerate(row.cells) if cell)
