"""A file of edges: a list with any ids and perhaps a header, GraphML, GML or Matrix Market."""

import re
import warnings
from pathlib import Path

from dminimax.errors import DminimaxError, first_line
from dminimax.files.opening import TextFile
from dminimax.files.sheet import SPACES, Row, Sheet, is_number
from dminimax.graphs.links import MAX_NODES
from dminimax.graphs.reading import (
    cleaned,
    has_row_numbers,
    is_title,
    market_matrix,
    number_in,
    opened,
    pieces,
    titles_and_rows,
)

_GROUPED_DIGITS = re.compile(r"[1-9]\d{0,2}([.,]\d{3})+")
_SENDER = re.compile(r"(sender|source|src|from|origin|start).{0,8}|u|node.?[1a]|v1|id1")
_RECEIVER = re.compile(
    r"(receiver|target|dest|dst|end).{0,8}|to(.?node)?(.?id)?|v|node.?[2b]|v2|id2"
)

Label = int | str
EdgeList = tuple[list[tuple[Label, Label]], list[Label], bool | None]


def read_edges(path: object) -> EdgeList:
    """The (sender, receiver) pairs, the nodes that the file declares, which may have no edge, and
    whether it is directed, if it says."""
    file = opened(path)
    if file.format in (".graphml", ".gml"):
        return _from_networkx(file)
    if file.format == ".mtx":
        matrix = market_matrix(file, MAX_NODES)
        entries = [(int(i) + 1, int(j) + 1) for i, j in zip(*matrix.nonzero(), strict=True)]
        return [*entries], list(range(1, matrix.shape[0] + 1)), None
    sheet = Sheet(file, clean=cleaned)
    header, rows = _header_and_rows(sheet)
    rows = [Row(line, pieces(cells[0]) if len(cells) == 1 else cells) for line, cells in rows]
    rows = rows if header else _without_counts(rows)
    first, second = _end_columns(header, rows)
    for line, cells in rows:
        if len(cells) <= max(first, second) or not (cells[first] and cells[second]):
            raise DminimaxError(f"line {line} should have two node ids")
    if not header and rows[0].cells == ["0", "1"] and sheet.separator != SPACES:
        warnings.warn(
            f"{file.path}: the first line is read as an edge from 0 to 1. If it is the header that "
            "pandas writes, save the file with header=False",
            stacklevel=1,
        )
    _note_weights(file.path, header, rows, (first, second))
    ends = [cells[place] for _, cells in rows for place in (first, second)]
    are_names = 2 * sum(map(is_number, ends)) <= len(ends)
    pairs = [(_node(r, first, are_names), _node(r, second, are_names)) for r in rows]
    return pairs, [], _stated_direction(header, rows)


def _header_and_rows(sheet: Sheet) -> tuple[list[str], list[Row]]:
    titles, rows = titles_and_rows(sheet)
    every = [*titles, *rows]
    for place, row in enumerate(every[: len(titles) + 5]):
        names = [cell.casefold() for cell in row.cells]
        is_above_data = place < len(titles) or not any(
            set(row.cells[:2]) & set(r.cells) for r in every[place + 1 :]
        )
        if is_above_data and all(any(map(kind.fullmatch, names)) for kind in (_SENDER, _RECEIVER)):
            return names, _some(every[place + 1 :])
    if not rows[0].cells[0] and len(rows[0].cells) > 2:  # pandas leaves the index unnamed
        return rows[0].cells, _some(rows[1:])
    if not titles:  # among names, a header or a title is a line whose words occur nowhere else
        while (
            len(rows) > 2
            and is_title(rows[0])
            and not any(set(rows[0].cells) & set(r.cells) for r in rows[1:])
        ):
            titles, rows = [rows[0]], rows[1:]
    elif any(set(row.cells[:2]) & set(r.cells[:2]) for row in titles[-1:] for r in rows):
        return [], every  # they were edges between names
    return [cell.casefold() for cell in titles[-1].cells] if titles else [], rows


def _without_counts(rows: list[Row]) -> list[Row]:
    """A first line may give the number of nodes, of edges, or both."""
    (line, cells), *edges = rows
    counts = [str(len({cell for _, ends in edges for cell in ends[:2]})), str(len(edges))]
    if cells == counts and counts[0] != counts[1]:
        raise DminimaxError(
            f"line {line} may be an edge, or may count the nodes and the edges; move it down, or "
            "remove it"
        )
    return edges if edges and cells in (counts, counts[:1], counts[1:]) else rows


def _some(rows: list[Row]) -> list[Row]:
    if not rows:
        raise DminimaxError("the file has no rows under its header")
    return rows


def _end_columns(header: list[str], rows: list[Row]) -> tuple[int, int]:
    """Where an edge's sender and receiver are."""
    width = len(rows[0].cells)
    if len(header) == width - 1 and width > 2 and has_row_numbers(rows):
        header.insert(0, "")  # R's row names
    named = [
        [i for i, n in enumerate(header) if kind.fullmatch(n)] for kind in (_SENDER, _RECEIVER)
    ]
    if all(named):
        return named[0][0], named[1][0]
    if len(header) == 2 and named[1] == [0]:
        return 1, 0
    if len(header) > 2 and not header[0]:
        return 1, 2
    if width > 2 and len(rows) == width and {c for r in rows for c in r.cells} <= {"0", "1"}:
        raise DminimaxError("this is an adjacency matrix; list its edges, two ids a line")
    thirds = {cell for _, cells in rows for cell in cells[2:3]}
    if not header and has_row_numbers(rows) and len(thirds) > 1 and all(map(str.isdigit, thirds)):
        raise DminimaxError(
            "the first column may number the rows, or the third may hold weights; add a header "
            "that calls two columns source and target"
        )
    return 0, 1


def _note_weights(path: Path, header: list[str], rows: list[Row], ends: tuple[int, int]) -> None:
    place = header.index("weight") if "weight" in header else 2
    is_weight = place not in ends and (not header or "weight" in header)
    if is_weight and len({cell for _, cells in rows for cell in cells[place : place + 1]}) > 1:
        warnings.warn(f"{path}: edge weights are ignored; graph=matrix takes weights", stacklevel=1)


def _stated_direction(header: list[str], rows: list[Row]) -> bool | None:
    """Gephi has a column for it."""
    if "type" not in header:
        return None
    place = header.index("type")
    kinds = {cell.casefold() for _, cells in rows for cell in cells[place : place + 1]}
    if kinds == {"directed", "undirected"}:
        raise DminimaxError("it mixes directed and undirected edges; write the latter both ways")
    return {"directed": True, "undirected": False}.get(kinds.pop()) if len(kinds) == 1 else None


def _from_networkx(file: TextFile) -> EdgeList:
    import networkx

    with file.open() as stream:
        text = stream.read()
    try:
        if file.format == ".graphml":
            G = networkx.parse_graphml(text)
        else:
            G = networkx.parse_gml(text, label=None)
            labels = networkx.get_node_attributes(G, "label")
            G = networkx.relabel_nodes(G, labels) if len(set(labels.values())) == len(G) else G
    except Exception as error:  # networkx and the XML parser raise many kinds
        raise DminimaxError(f"it is not {file.format[1:]}: {first_line(error)}") from error
    return list(G.edges()), list(G), G.is_directed()


def _node(row: Row, place: int, is_name: bool) -> Label:
    cell = row.cells[place]
    if is_name and not cell.startswith("#"):
        return cell
    node = number_in(cell, row.line)
    if _GROUPED_DIGITS.fullmatch(cell) or node < 0 or not node.is_integer():  # 1.000 may be 1000
        raise DminimaxError(
            f"line {row.line} has {cell[:40]!r} in place of a node id; weights go in a file for "
            "graph=matrix"
        )
    return int(cell) if cell.isdigit() else int(node)
