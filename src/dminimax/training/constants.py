"""A problem's constants, such as its groups' shares, belong to the nodes that are there.

Nothing is asked of the problem for that. It is built for the earlier nodes and for the present
ones, and whatever the two differ in is a constant, which the problem in training then takes.
"""

from contextlib import suppress
from functools import partial
from numbers import Number
from types import CellType, FunctionType
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.hooks import RemovableHandle

from dminimax.problem import Problem

_HIDDEN_PARTS = {
    FunctionType: ("__closure__", "__defaults__", "__kwdefaults__"),
    CellType: ("cell_contents",),
    partial: ("func", "args", "keywords"),
}


@torch.no_grad()
def carry_over(problem: Problem, earlier: Problem, present: Problem) -> None:
    """What trains stays, though its first value may rest on the shares too."""
    trains = {
        n for each in (problem, earlier) for n, p in each.named_parameters() if p.requires_grad
    }
    kept = [
        p for n, p in problem.named_parameters() if n in trains and n.split(".")[0] in ("x", "y")
    ]
    _carried(problem, earlier, present, seen=set(map(id, kept)))


def _carried(own: Any, before: Any, after: Any, seen: set[int]) -> Any:
    """`own`, changed in place as far as it can be, or else what replaces it."""
    if before is after or id(own) in seen or isinstance(own, RemovableHandle):  # its id is new
        return own
    if isinstance(after, Tensor | np.ndarray | Number | set) or type(before) is not type(after):
        if _is_same(before, after):
            return own
        fits = isinstance(own, Tensor) and isinstance(after, Tensor) and own.shape == after.shape
        return own.copy_(after) if fits else after
    if not isinstance(own, tuple | partial):  # those are replaced wherever they are held
        seen.add(id(own))
    ours, old, new = map(_parts, (own, before, after))
    if old.keys() != new.keys():  # a list of the classes that are there, or else torch's hooks
        return own if any(map(callable, new.values())) else after
    parts = {k: _carried(v, old[k], new[k], seen) if k in new else v for k, v in ours.items()}
    changed = {key: part for key, part in parts.items() if part is not ours[key]}
    if changed and isinstance(own, tuple):
        return getattr(own, "_make", tuple)(parts.values())
    if changed and isinstance(own, partial):
        return partial(parts["func"], *parts["args"], **parts["keywords"])
    for key, part in changed.items():
        setter: Any = type(own).__setitem__ if isinstance(own, dict | list) else object.__setattr__
        setter(own, key, part)
    return own


def _parts(value: Any) -> dict[Any, Any]:
    if isinstance(value, dict | list | tuple):
        return dict(value if isinstance(value, dict) else enumerate(value))
    parts = dict(getattr(value, "__dict__", {}))
    for name in _HIDDEN_PARTS.get(type(value), getattr(value, "__slots__", ())):
        with suppress(AttributeError, ValueError):  # it is empty
            parts[name] = getattr(value, name)
    return parts


def _is_same(one: Any, other: Any) -> bool:
    if type(one) is not type(other) or getattr(one, "shape", ()) != getattr(other, "shape", ()):
        return False
    one, other = (each.to_dense() if torch.is_tensor(each) else each for each in (one, other))
    same = (one == other) | ((one != one) & (other != other))
    return bool(same if isinstance(same, bool) else same.all())
