"""A file of mixing weights, perhaps with the labels that pandas and R add."""

from typing import Any

from dminimax.errors import DminimaxError
from dminimax.files.sheet import Row, Sheet, is_number
from dminimax.graphs.links import MAX_DENSE_NODES
from dminimax.graphs.reading import (
    are_ids,
    cleaned,
    has_row_numbers,
    market_matrix,
    number_in,
    opened,
    titles_and_rows,
)


def read_matrix(path: object) -> tuple[Any, list[str] | None]:
    """Also the nodes' labels, if the file has any."""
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
        or (len(rows) == width + 1 and are_ids(rows[0].cells))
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
