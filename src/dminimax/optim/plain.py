"""Values that can be saved and sent with nothing pickled."""

from collections import Counter
from typing import Any

import numpy as np
from torch import Tensor

from dminimax.optim.players import Group

_UNSAVED_GROUP_KEYS = ("params", "project")


def plain(value: Any) -> Any:
    """Without NumPy's scalars, which `torch.load(weights_only=True)` refuses."""
    if isinstance(value, dict):
        entries = {plain(key): plain(each) for key, each in value.items()}
        return Counter(entries) if isinstance(value, Counter) else entries
    if isinstance(value, tuple | list):
        return type(value)(map(plain, value))
    return value.item() if isinstance(value, np.generic) else value


def is_plain(value: Any) -> bool:
    """Whether it can be saved and sent with nothing pickled."""
    if isinstance(value, dict | tuple | list):
        return all(map(is_plain, value.items() if isinstance(value, dict) else value))
    return isinstance(value, Tensor | np.generic | bool | int | float | str | None)


def comparable(value: Any) -> Any:
    """A group may hold anything, of which only plain values can be sent."""
    if isinstance(value, Tensor):
        return value.tolist()
    if isinstance(value, tuple | list):
        return list(map(comparable, value))
    return value if isinstance(value, bool | int | float | str | None) else type(value).__name__


def group_options(group: Group) -> dict[str, Any]:
    return plain({key: value for key, value in group.items() if key not in _UNSAVED_GROUP_KEYS})
