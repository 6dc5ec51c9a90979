"""A table's column of labels: rows that have none, and values that are no class."""

from collections.abc import Sequence

import numpy as np

from dminimax.data.cells import MISSING, Cells
from dminimax.data.names import as_number, encode, fold, name_of, positions
from dminimax.errors import DminimaxError

_SUMMARIES = {"total", "totals", "grand total", "subtotal", "sum", "mean", "average"}
_RARE = 0.02  # of the rows, for a word among numbers or for a class of a single row


def drop_unnamed(
    cells: Cells, role: str, column: str, stated: Sequence[str] = (), missing: Sequence[str] = ()
) -> list[str]:
    """Rows with no value in this column, and the header where files were joined. Returns notes."""
    codes, texts = cells.words(column)
    others = [text for text in texts if text not in MISSING]
    # Beside EU and AS, NA is North America; beside + it is a sign.
    are_codes = bool(others) and all(len(t) == 2 and t.isalpha() and t.isupper() for t in others)
    classes = {*stated, *["NA"] * are_codes, *["-"] * ("+" in others)}
    causes = {
        f"the {role} is missing ({text or 'an empty cell'})": np.isin(texts, text)[codes]
        for text in texts
        if (text in MISSING and text not in classes)
        or (missing and name_of(with_point(text, cells)) in missing)
    }
    if column in texts and as_number(column) is None:
        causes["it repeats the header"] = _repeat_header(cells, codes == texts.index(column))
    notes = [f"{cells.place(r)}: skipped, as {cause}" for cause, r in causes.items() if r.any()]
    dropped = np.any([np.zeros(len(codes), dtype=bool), *causes.values()], axis=0)
    if dropped.all():
        raise DminimaxError(f"{cells.path}: no row has a value in the column {column!r}")
    cells.frame = cells.frame[~dropped] if dropped.any() else cells.frame
    return notes


def read_classes(
    parts: Sequence[Cells], option: str, name: str, stated: Sequence[str] = ()
) -> tuple[list[str], list[np.ndarray]]:
    """The names in this column of all the files, and each file's rows as positions among them."""
    columns = [cells.require(option, name) for cells in parts]
    read = [cells.words(column) for cells, column in zip(parts, columns, strict=True)]
    spelt = [
        [with_point(text, cells) for text in texts]
        for cells, (_, texts) in zip(parts, read, strict=True)
    ]
    names, _ = encode(f"{parts[0].path}, column {name!r}", *spelt)
    names = list(map(name_of, stated)) or names
    numbered, listing = [], "groups" if option == "group" else "classes"
    for cells, column, (codes, _), texts in zip(parts, columns, read, spelt, strict=True):
        places = positions(map(name_of, texts), names)
        numbered.append(places[codes])
        _refuse(cells, column, codes, texts, [t == "" for t in texts], "is an empty cell")
        _refuse(cells, column, codes, texts, places < 0, f"is not among data.{listing}")
        if option == "label" and not stated:
            _refuse_strays(cells, column, codes, texts)
    return names, numbered


def lone_classes(cells: Cells, column: str, names: list[str], labels: np.ndarray) -> list[str]:
    """Notes on classes of a single row among large ones, which may be slips."""
    counts = np.bincount(labels, minlength=len(names))
    if _RARE * len(labels) < np.count_nonzero(counts) / 2:
        return []
    return [
        f"{cells.place(labels == label, column)}: {names[label]!r} is a class of this row alone"
        for label in np.flatnonzero(counts == 1)[:5]
    ]


def with_point(text: str, cells: Cells) -> str:
    is_number = (
        cells.dialect.decimal == "," and ("," in text or "." in text) and text not in MISSING
    )
    return str(number) if is_number and (number := cells.number(text)) is not None else text


def _repeat_header(cells: Cells, suspects: np.ndarray) -> np.ndarray:
    rows = suspects.copy()
    alike = cells.frame[suspects].astype(str) == list(cells.frame.columns)
    rows[suspects] = alike.mean(axis=1) > 0.5
    return rows


def drop_totals(cells: Cells, label: str, stated: Sequence[str]) -> list[str]:
    """A last row of totals. A word such as average counts only among numbers or ids, since it may
    be a category."""
    frame = cells.frame
    for column, cell in frame.iloc[-1].items() if len(frame) > 2 else ():
        if not isinstance(cell, str) or fold(cell).rstrip(":") not in _SUMMARIES or cell in stated:
            continue
        above = frame[column].iloc[:-1]
        is_odd = cells.number(str(above.iloc[0]).strip()) is not None or above.is_unique
        is_total = "total" in fold(cell) and column in (label, frame.columns[0])
        if (is_total or (is_odd and len(frame) > 10)) and not (above == cell).any():
            last = np.arange(len(frame)) == len(frame) - 1
            note = f"{cells.place(last)}: skipped, as {cell!r} marks a summary of the other rows"
            cells.frame = frame[~last]
            return [note, *drop_totals(cells, label, stated)]
    return []


def _refuse_strays(cells: Cells, column: str, codes: np.ndarray, texts: list[str]) -> None:
    words = np.array([as_number(name_of(text)) is None for text in texts])
    if 0 < words[codes].mean() <= _RARE:
        cause = "is a word among numbers. Correct it, or list it in data.classes with the others"
        _refuse(cells, column, codes, texts, words, cause)


def _refuse(
    cells: Cells, column: str, codes: np.ndarray, texts: list[str], faulty: object, cause: str
) -> None:
    """The rows, if any, whose text is among the faulty ones."""
    if (rows := np.asarray(faulty)[codes]).any():
        raise DminimaxError(f"{cells.place(rows, column)}: {texts[codes[rows][0]][:60]!r} {cause}")
