"""A site's own names for classes and groups, as the names that all sites share."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dminimax.data.cells import Cells, Words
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


def recoded(cells: Cells, option: str, column: str, mapping: Spellings) -> Cells:
    """A shared name stands for itself too, unless it is listed under another."""
    words = Words(cells, column)
    codes, texts = words.codes, words.texts
    meant = {name_of(name): name for name in mapping}
    meant |= {name_of(own): name for name, names in mapping.items() for own in names}
    places = positions(words.names, list(meant))
    if _REST not in meant:
        remedy = "add it, or add '*' to the name that takes all other values"
        words.refuse(places < 0, f"is not among data.{option}; {remedy}")
    if option == "classes" and len(used := np.unique(codes)) > 1 and (places[used] < 0).all():
        raise DminimaxError(
            f"in {cells.path}, '*' would make every row {meant[_REST]!r}, though {column} has "
            f"{texts[used[0]][:60]!r} and {texts[used[1]][:60]!r}; list these in data.classes"
        )
    names = np.array([*meant.values(), meant.get(_REST)], dtype=object)
    return cells.with_frame(cells.frame.assign(**{column: names[places][codes]}))


def crossed(cells: Cells, columns: Sequence[str], name: str) -> Cells:
    """With one more column, that has each row's values of these."""
    crossing = [Words(cells, cells.require("group", column)) for column in columns]
    parts = [np.array([*map(unpunctuated, own.names)], dtype=object)[own.codes] for own in crossing]
    joined = [" & ".join(values) for values in zip(*parts, strict=True)]
    return cells.with_frame(cells.frame.assign(**{name: joined}))
