"""Text files that hold a table of numbers: weight matrices and edge lists."""

import csv
import itertools
import re
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from dminimax.errors import DminimaxError

_MAX_FILE_BYTES = 32 * 2**20
_SEPARATORS = ";\t|, "  # the first that the table has; commas may then be decimal
_COMMENT = re.compile(r"(?!#[A-Z/0]+[!?]|#N/A)#.*")  # #REF! is a spreadsheet's error, to be refused
_GROUPED_DIGITS = re.compile(r"[1-9]\d{0,2}([.,]\d{3})+")
_RECEIVER_HEADINGS = {"receiver", "target", "destination", "dst", "to"}

_Row = tuple[int, list[str]]  # the line's number and its cells
_Value = TypeVar("_Value")


def read_matrix(path: Path) -> list[list[float]]:
    _, rows = _read_table(_read_text(path))
    first_line, first = rows[0]
    for line, cells in rows:
        if len(cells) != len(first):
            raise DminimaxError(
                f"line {line} has {len(cells)} values, but line {first_line} has {len(first)}"
            )
    expected = "a weight such as 0.25 or 1/4 (the file has no header or labels)"
    return [_parse(row, _number, expected) for row in rows]


def read_edges(path: Path) -> list[list[int]]:
    """[sender, receiver] pairs; a header such as "target,source" turns the columns round."""
    # networkx's write_edgelist ends each line with the edge's attributes.
    header, rows = _read_table(_read_text(path).replace(" {}", ""))
    pairs = []
    for line, cells in rows:
        ids = _pieces(cells[0]) if len(cells) == 1 else cells
        if len(ids) != 2:
            hint = "; weights go in a file for graph=matrix" if len(ids) > 2 else ""
            raise DminimaxError(f"line {line} should have two node ids, not {len(ids)}{hint}")
        pairs.append(_parse((line, ids), _node_id, "a node id: 0, 1, 2, … in plain digits"))
    if len(header) == 2 and header[0].lower() in _RECEIVER_HEADINGS:
        return [pair[::-1] for pair in pairs]
    return pairs


def _read_table(text: str) -> tuple[list[str], list[_Row]]:
    """The words just above the numbers, and the numbers without comments or empty margins."""
    lines = [_COMMENT.sub("", line).strip(" ") for line in text.splitlines()]
    last = next((line for line in reversed(lines) if re.search(r"\d", line)), "")
    separator = next((mark for mark in _SEPARATORS if mark in last), ",")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise DminimaxError(f"line {reader.line_num} cannot be read: {error}") from None
    rows = [(line, cells) for line, cells in rows if any(cells)]
    titles = list(itertools.takewhile(lambda row: _is_title(row[1]), rows))
    header = [cell for _, cells in titles[-1:] for cell in cells if cell]
    return header, _without_margins(rows[len(titles) :])


def _is_title(cells: list[str]) -> bool:
    """Words with no number in front. Anything else is data, and is read or refused."""
    has_words = any(map(str.isalpha, "".join(cells)))
    return has_words and not any(_is_number(_pieces(c)[0]) or c.startswith("#") for c in cells)


def _without_margins(rows: list[_Row]) -> list[_Row]:
    if not rows:
        raise DminimaxError("the file has no rows of numbers")
    for _, cells in rows:
        while not cells[-1]:
            cells.pop()
    margin = min(next(place for place, cell in enumerate(cells) if cell) for _, cells in rows)
    return [(line, cells[margin:]) for line, cells in rows]


def _pieces(cell: str) -> list[str]:
    """The cell split again, for a line that was typed with a separator of its own."""
    return re.split(r"[;|,\s]+", cell)


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise DminimaxError(f"cannot read the file: {error.strerror}") from None
    if len(content) > _MAX_FILE_BYTES:
        raise DminimaxError(f"the file is over the limit of {_MAX_FILE_BYTES // 2**20} MiB")
    if b"\0" in content:
        raise DminimaxError("the file is not UTF-8 text; save it as CSV in UTF-8")
    return content.decode("utf-8-sig", errors="replace")


def _parse(row: _Row, parse_cell: Callable[[str], _Value], expected: str) -> list[_Value]:
    line, cells = row
    values = []
    for cell in cells:
        try:
            values.append(parse_cell(cell))
        except ValueError:
            raise DminimaxError(f"line {line} has {cell[:40]!r} in place of {expected}") from None
    return values


def _number(cell: str) -> float:
    numerator, slash, denominator = cell.replace(",", ".").partition("/")
    divisor = float(denominator) if slash else 1.0
    if divisor == 0:
        raise ValueError(cell)
    return float(numerator) / divisor


def _is_number(cell: str) -> bool:
    try:
        _number(cell)
    except ValueError:
        return False
    return True


def _node_id(cell: str) -> int:
    node = _number(cell)
    if _GROUPED_DIGITS.fullmatch(cell) or node < 0 or not node.is_integer():
        raise ValueError(cell)  # 1.000 could be one or a thousand
    return int(node)
