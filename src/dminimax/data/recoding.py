"""A site's own names for columns, classes and groups, as the names that all sites share."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dminimax.data.cells import Cells
from dminimax.data.labels import with_point
from dminimax.data.names import fold, name_of, positions, unpunctuated
from dminimax.errors import DminimaxError, OptionError

Spellings = dict[str, list[str]]
"""Each shared name, with what a file may have in its place."""
_REST = "*"


def as_list(names: object) -> list[str]:
    if names is None:
        return []
    return [str(name) for name in (names if isinstance(names, list | tuple) else [names])]


def spellings(option: str, given: Any) -> Spellings:
    """Empty unless a mapping is given."""
    found = {str(k): as_list(v) for k, v in given.items()} if isinstance(given, Mapping) else {}
    own = [fold(name_of(name)) for names in found.values() for name in dict.fromkeys(names)]
    for name in (name for name in own if own.count(name) > 1):
        raise OptionError(f"{option} gives {name!r} more than one shared name")
    return found


def renamed(cells: Cells, columns: Spellings) -> Cells:
    changes = {
        own: shared for shared, names in columns.items() for own in map(cells.find, names) if own
    }
    names = [changes.get(name, name) for name in cells.frame.columns]
    folded = list(map(fold, names))
    for name in (name for name in changes.values() if folded.count(fold(name)) > 1):
        raise OptionError(f"columns gives {cells.path} two columns called {name!r}")
    return cells.with_frame(cells.frame.set_axis(names, axis=1)) if changes else cells


def recode(cells: Cells, option: str, column: str, mapping: Spellings) -> None:
    """A shared name stands for itself too, unless it is listed under another."""
    codes, texts = cells.words(column)
    meant = {name_of(name): name for name in mapping}
    meant |= {name_of(own): name for name, names in mapping.items() for own in names}
    places = positions((name_of(with_point(text, cells)) for text in texts), list(meant))
    if _REST not in meant and (rows := places[codes] < 0).any():
        raise DminimaxError(
            f"{cells.place(rows, column)}: {texts[codes[rows][0]][:60]!r} is not among "
            f"data.{option}; add it, or add '*' to the name that takes all other values"
        )
    if option == "classes" and len(used := np.unique(codes)) > 1 and (places[used] < 0).all():
        raise DminimaxError(
            f"in {cells.path}, '*' would make every row {meant[_REST]!r}, though {column} has "
            f"{texts[used[0]][:60]!r} and {texts[used[1]][:60]!r}; list these in data.classes"
        )
    names = np.array([*meant.values(), meant.get(_REST)], dtype=object)
    cells.frame = cells.frame.assign(**{column: names[places][codes]})


def crossed(cells: Cells, columns: Sequence[str], name: str) -> Cells:
    """With one more column, that has each row's values of these."""
    parts = []
    for codes, texts in (cells.words(cells.require("group", column)) for column in columns):
        names = [unpunctuated(name_of(with_point(text, cells))) for text in texts]
        parts.append(np.array(names, dtype=object)[codes])
    joined = [" & ".join(values) for values in zip(*parts, strict=True)]
    return cells.with_frame(cells.frame.assign(**{name: joined}))
