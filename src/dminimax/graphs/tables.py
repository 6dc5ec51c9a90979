"""Text files that hold a table of numbers: weight matrices and edge lists."""

import csv
import itertools
import re
from collections.abc import Callable
from pathlib import Path

from dminimax.errors import DminimaxError

_MAX_FILE_BYTES = 64 * 2**20
_SEPARATORS = ";\t|, "  # the first that the table has; commas may then be decimal
_GROUPED_DIGITS = re.compile(r"[1-9]\d{0,2}([.,]\d{3})+")

_Row = tuple[int, list[str]]  # the line's number and its cells


def read_matrix(path: Path) -> list[list[float]]:
    rows = _read_rows(path)
    first_line, first = rows[0]
    for line, cells in rows:
        if len(cells) != len(first):
            raise DminimaxError(
                f"line {line} has {len(cells)} values, but line {first_line} has {len(first)}"
            )
    expected = "a weight such as 0.25 or 1/4 (the file has no header or labels)"
    return [_parse(row, _number, expected) for row in rows]


def read_edges(path: Path) -> list[list[float]]:
    # networkx's write_edgelist ends each line with the edge's attributes.
    rows = [(line, cells[:2] if cells[2:] == ["{}"] else cells) for line, cells in _read_rows(path)]
    for line, cells in rows:
        if len(cells) != 2:
            hint = "; weights go in a file for graph=matrix" if len(cells) > 2 else ""
            raise DminimaxError(f"line {line} should have two node ids, not {len(cells)}{hint}")
    return [_parse(row, _node_id, "a node id: 0, 1, 2, … in plain digits") for row in rows]


def _read_rows(path: Path) -> list[_Row]:
    """The table, without comments, empty rows, empty margins or the words above it."""
    lines = [line.partition("#")[0].strip(" ") for line in _read_text(path).splitlines()]
    last = next((line for line in reversed(lines) if re.search(r"\d", line)), "")
    separator = next((mark for mark in _SEPARATORS if mark in last), ",")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise DminimaxError(f"line {reader.line_num} cannot be read: {error}") from None
    table = itertools.dropwhile(lambda row: not any(map(_is_number, row[1])), rows)
    rows = [(line, cells) for line, cells in table if any(cells)]
    if not rows:
        raise DminimaxError("the file has no rows of numbers")
    for _, cells in rows:
        while not cells[-1]:
            cells.pop()
    margin = min(next(place for place, cell in enumerate(cells) if cell) for _, cells in rows)
    return [(line, cells[margin:]) for line, cells in rows]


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


def _parse(row: _Row, parse_cell: Callable[[str], float], expected: str) -> list[float]:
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


def _node_id(cell: str) -> float:
    node = _number(cell)
    if _GROUPED_DIGITS.fullmatch(cell) or node < 0 or not node.is_integer():
        raise ValueError(cell)  # 1.000 could be one or a thousand
    return node
