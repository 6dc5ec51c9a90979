"""Keeping the nodes' hyperparameters alike, whatever the user's own loop does to them."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from dminimax.comm.group import Interrupted
from dminimax.comm.transport import Missed
from dminimax.errors import DminimaxError
from dminimax.gossip.gossip import last_tag
from dminimax.optim.engine import Engine
from dminimax.optim.frameworks import instances_of
from dminimax.optim.plain import is_plain, plain
from dminimax.optim.players import Group

_TITLES = {
    "lr": "learning rate",
    "weight_decay": "weight decay",
    "momentum": "momentum",
    "betas": "first beta",
}
_FIRST_CHECK, _PERIOD = 4, 128  # steps, or rounds of local steps. Between them, the gaps double
_LEAST = 1e-30
_MOST_VARIANCE = 1e-9  # of a value's logarithm, which leaves room for each host's rounding


class Hyperparameters:
    """Making one is a collective."""

    def __init__(self, engine: Engine, optimizer: Optimizer) -> None:
        self._engine, self._changes, number = engine, 0, engine.gossip.number
        inner = [each[0] for each in engine.players.optimizers.values()]
        self._optimizers = [optimizer, *inner]
        self._relays, self._tag = engine.network.relays(number), last_tag(number)
        self._team = engine.group.team(torch.device("cpu"), self._tag)

    def after_step(self) -> None:
        step, options = self._engine.executor.steps, self._engine.network.options
        # A check waits for all nodes, so it must be rare beside the steps that they may be apart.
        rounds, rest = divmod(step, max(options.local_steps, options.delay))
        is_due = rounds % _PERIOD == 0 or (rounds >= _FIRST_CHECK and rounds.bit_count() == 1)
        if is_due and not rest:
            self.require_alike()

    def require_alike(self) -> None:
        """By one small sum over the links, so all the nodes raise or none does."""
        group, groups = self._engine.group, self._engine.param_groups
        if group.members.placement.procs == 1 and self._team is None:
            return
        values = [(each, key, _value(each, key)) for each in groups for key in _TITLES]
        logs = torch.from_numpy(np.log([max(value, _LEAST) for *_, value in values]))
        powers = torch.cat([logs, logs.square()])
        powers = self._team.means([powers])[0] if self._team else powers
        try:
            means, squares = self._relays.mean(self._tag, powers * len(group.hosted)).view(2, -1)
        except Missed:
            return
        for index in (squares - means.square() > _MOST_VARIANCE).nonzero().flatten().tolist():
            own, key, value = values[index]
            raise DminimaxError(
                f"the nodes differ in the {_TITLES[key]} of {own['player']} at step "
                f"{self._engine.executor.steps}: it is {value:.3g} here, and their geometric mean "
                f"is {means[index].exp():.3g}. They would settle at a wrong point. A scheduler "
                "must see the same number on every node, such as the mean of their losses"
            )

    def follow_the_members(self) -> None:
        """Before a step, when each loop has stepped its own schedulers. If the members have
        changed, a site whose schedules are behind takes the place of the farthest."""
        group, groups = self._engine.group, self._engine.param_groups
        if group.members.changes == self._changes:
            return
        schedulers = self._schedulers()
        states = {name: plain(each.state_dict()) for name, each in schedulers.items()}
        options = [plain({key: each[key] for key in _TITLES if key in each}) for each in groups]
        group.note("the first step() of new members")
        with contextlib.suppress(Interrupted):  # then the members change again
            theirs, options = max(group.gather((states, options)), key=lambda v: _place(v[0]))
            if _place(theirs) > _place(states):
                for name in schedulers.keys() & theirs.keys():
                    schedulers[name].load_state_dict(theirs[name])
                for own, values in zip(groups, options, strict=False):
                    own.update(values)
            self._changes = group.members.changes

    def _schedulers(self) -> dict[str, LRScheduler]:
        """Those that have a name by which another site can tell them."""
        found = [
            s for s in instances_of(LRScheduler) if getattr(s, "optimizer", 0) in self._optimizers
        ]
        parts = [part for each in found for part in getattr(each, "_schedulers", ())]
        found = [each for each in found if each not in parts and is_plain(each.state_dict())]
        names = [
            f"{self._optimizers.index(each.optimizer)} {type(each).__name__}" for each in found
        ]
        return {n: each for n, each in zip(names, found, strict=True) if names.count(n) == 1}


def _value(group: Group, key: str) -> float:
    value = group.get(key)
    value = value[0] if isinstance(value, Sequence) else value
    return float(value) if isinstance(value, int | float | torch.Tensor) else 0.0


def _place(states: dict[str, dict[str, Any]]) -> int:
    """How far some schedulers have come. A chain has no count but those of its parts."""
    parts = (part for each in states.values() for part in (each, *each.get("_schedulers", ())))
    return sum(part.get("last_epoch", 0) for part in parts)
