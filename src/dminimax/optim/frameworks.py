"""Refusing what other frameworks may do to a model or an optimizer behind the user's back."""

import gc
from collections import defaultdict
from collections.abc import Sequence
from typing import NoReturn

from torch.nn.parallel import DistributedDataParallel

from dminimax.errors import DminimaxError
from dminimax.optim.players import Group


def refuse_ddp(groups: Sequence[Group]) -> None:
    """DDP leaves no mark on the model that it wraps, so its instances are looked for."""
    kinds = [DistributedDataParallel, *DistributedDataParallel.__subclasses__()]
    wrappers = [each for each in gc.get_referrers(*kinds) if type(each) in kinds]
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
