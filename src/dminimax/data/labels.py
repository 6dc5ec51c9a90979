"""A table's column of labels: rows that have none, and values that are no class."""

from collections.abc import Sequence

import numpy as np

from dminimax.data.cells import MISSING, Cells, Words
from dminimax.data.names import as_number, encode, fold, name_of, positions
from dminimax.errors import DminimaxError

_SUMMARIES = {"total", "totals", "grand total", "subtotal", "sum", "mean", "average"}
_RARE = 0.02  # of the rows, for a word among numbers or for a class of a single row


def drop_unnamed(
    cells: Cells, role: str, column: str, stated: Sequence[str] = (), missing: Sequence[str] = ()
) -> list[str]:
    """Rows with no value in this column, and the header where files were joined. Returns notes."""
    words = Words(cells, column)
    codes, texts = words.codes, words.texts
    others = [text for text in texts if text not in MISSING]
    # Beside EU and AS, NA is North America; beside + it is a sign.
    are_codes = bool(others) and all(len(t) == 2 and t.isalpha() and t.isupper() for t in others)
    classes = {*stated, *["NA"] * are_codes, *["-"] * ("+" in others)}
    causes = {
        f"the {role} is missing ({text or 'an empty cell'})": np.isin(texts, text)[codes]
        for code, text in enumerate(texts)
        if (text in MISSING and text not in classes) or (missing and words.names[code] in missing)
    }
    if column in texts and as_number(column) is None:
        rows = causes["it repeats the header"] = codes == texts.index(column)
        alike = cells.frame[rows].astype(str) == list(cells.frame.columns)
        rows[np.flatnonzero(rows)] = alike.mean(axis=1) > 0.5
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
    columns = [Words(cells, cells.require(option, name)) for cells in parts]
    names, _ = encode(f"{parts[0].path}, column {name!r}", *(words.names for words in columns))
    names = list(map(name_of, stated)) or names
    numbered, listing = [], "groups" if option == "group" else "classes"
    for words in columns:
        places = positions(words.names, names)
        numbered.append(places[words.codes])
        words.refuse([text == "" for text in words.texts], "is an empty cell")
        words.refuse(places < 0, f"is not among data.{listing}")
        is_word = np.array([as_number(name) is None for name in words.names])
        if option == "label" and not stated and is_word[words.codes].mean() <= _RARE:
            remedy = "Correct it, or list it in data.classes with the others"
            words.refuse(is_word, f"is a word among numbers. {remedy}")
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
