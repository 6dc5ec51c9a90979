"""Refusing what other frameworks may do to a model or an optimizer behind the user's back."""

import gc
from collections import defaultdict
from collections.abc import Sequence
from typing import NoReturn, TypeVar

from torch.nn.parallel import DistributedDataParallel

from dminimax.errors import DminimaxError
from dminimax.optim.players import Group

_T = TypeVar("_T")


def instances_of(kind: type[_T]) -> list[_T]:
    """For what wraps or steers an object of ours, and leaves no mark on it."""
    kinds = [kind]
    for each in kinds:
        kinds += each.__subclasses__()
    return [each for each in gc.get_referrers(*kinds) if type(each) in kinds]


def refuse_ddp(groups: Sequence[Group]) -> None:
    """Its reducer does keep the gradient accumulators alive, but so does any loss that is held."""
    wrappers = instances_of(DistributedDataParallel)
    wrapped = {id(p) for each in wrappers if hasattr(each, "reducer") for p in each.parameters()}
    if any(id(parameter) in wrapped for group in groups for parameter in group["params"]):
        raise DminimaxError(
            "the model is wrapped in DistributedDataParallel, which would all-reduce every "
            "gradient before Minimax gossips. Leave the model out of accelerator.prepare, or give "
            "Lightning a strategy that does not wrap it; docs/frameworks.md has both recipes"
        )


class NoParameterState(defaultdict):
    """torch.distributed.checkpoint's helpers take a step of their own if `state` is empty."""

    def __bool__(self) -> NoReturn:
        raise DminimaxError(
            "Minimax keeps its state by node and not by parameter, so get_state_dict and "
            "set_state_dict cannot handle it; give dcp.save and dcp.load the optimizer itself"
        )
