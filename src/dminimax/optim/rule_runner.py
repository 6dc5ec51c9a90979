"""Running a rule's pure functions for one player, a block at a time."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from dminimax.errors import DminimaxError
from dminimax.gossip.channel import Channel
from dminimax.methods.rule import Player, Report, Rule
from dminimax.optim.gradient import Gradient
from dminimax.optim.state import MethodState, updating

_RESERVED = frozenset(Player.__annotations__)


class RuleRunner:
    """`scalars` has the columns for the rule's per-node state.

    Attributes:
        channels: of the state of the coordinates, and whether each may finish late.
    """

    def __init__(
        self, name: str, rule: Rule, state: MethodState, scalars: dict[str, Tensor]
    ) -> None:
        declared = rule.state()
        for key in _RESERVED.intersection(declared):
            raise DminimaxError(f"the name {key} is taken; give the rule's state another")
        self.opponent: RuleRunner | None = None
        self.method, self.player = rule, state.players[name]
        self._name, self._scalars, self._counters = name, scalars, state.counters
        self._vectors: dict[str, Tensor] = {}
        self.channels: dict[Channel, bool] = {}
        for key, each in declared.items():
            if each.per == "coordinate":
                self._vectors[key] = vector = state.vector(key, name, each.start)
                if kind := each.gossip:
                    channel = state.channel(f"{key}_{name}", vector, kind, name, every=each.every)
                    self.channels[channel] = each.late
        self._points = self.player.in_blocks(self.player.rows)
        self._blocks = [
            {key: vector[:, block] for key, vector in self._vectors.items()}
            for block in self.player.blocks
        ]
        self._block_groups = [span.group for span in self.player.spans for _ in span.blocks]
        self._dtype = torch.promote_types(self.player.rows.dtype, torch.float32)
        self._ones = state.scalars(1) + 1
        self._updates_coordinates = rule.defines("update_coordinates")
        self._follows_gradient = not rule.defines("coordinate_stepsize", "direction")
        self._update, self._step = state.fuse(name)(_update_block), state.fuse(name)(_step_block)

    def update_node(self, gradient: Gradient) -> None:
        new = self.method.update_node(self._whole(gradient.norm_sq))
        _assign(self._scalars | self._vectors, new)

    def update_coordinates(self, gradient: Gradient) -> None:
        """It leaves the channels under way."""
        common = self._common() if self._updates_coordinates else {}
        for index in updating(self.channels, len(gradient.blocks)):
            if self._updates_coordinates:
                shown = common | {"point": self._points[index]}
                self._update(gradient.blocks[index], self._blocks[index], shown, self.method)

    def move(self, gradient: Gradient, channel: Channel) -> None:
        """Add the step to each block of the player, and send it off."""
        rule, whole = self.method, self._whole(gradient.norm_sq)
        stepsize, sign = self._ones * rule.node_stepsize(whole), 1 - 2 * (self._name == "x")
        # An empty accumulator gives an infinite stepsize to a zero gradient: that is no step.
        rates = [
            (sign * float(group["lr"]) * stepsize).to(self._dtype).nan_to_num_(0, 0, 0)
            for group in self.player.groups
        ]
        _assign(self._scalars, rule.after_move(whole))
        common = {} if self._follows_gradient else self._common()
        for index in updating([channel], len(gradient.blocks)):
            source, target = channel.sources[index], channel.targets[index]
            block, rate = gradient.blocks[index], rates[self._block_groups[index]]
            if self._follows_gradient:  # one pass as it stands
                torch.addcmul(source, block, rate, out=target)
            else:
                shown = common | self._blocks[index] | {"point": source}
                self._step(target, rate, block, shown, rule)

    def stepsizes(self, columns: slice, gradient: Gradient) -> Tensor | float:
        """Of these coordinates, up to a factor for each node and to their groups' `lr`."""
        vectors = self._vectors | {"point": self.player.rows}
        shown = self._common() | {key: vector[:, columns] for key, vector in vectors.items()}
        slope = torch.cat([*gradient.spans], 1)[:, columns]
        return self.method.coordinate_stepsize(_player(slope, shown))

    def report(self) -> Report:
        return self.method.report(self._whole(0 * self._ones))

    def _whole(self, norm_sq: Tensor) -> Player:
        opponent = self.opponent._alone() if self.opponent else None
        return self._alone(gradient_norm_sq=norm_sq, opponent=opponent)

    def _alone(self, **known: Any) -> Player:
        updates, state = self._counters[f"updates_{self._name}"], self._scalars | self._vectors
        return Player(name=self._name, point=self.player.rows, updates=updates, **state, **known)

    def _common(self) -> dict[str, Any]:
        """What the functions for coordinates are shown of every block."""
        columns = {key: column.to(self._dtype) for key, column in self._scalars.items()}
        return {"name": self._name, **columns}


def _update_block(gradient: Tensor, vectors: dict[str, Tensor], shown: dict, rule: Rule) -> None:
    _assign(vectors, rule.update_coordinates(_player(gradient, {**shown, **vectors})))


def _step_block(target: Tensor, rate: Tensor, gradient: Tensor, shown: dict, rule: Rule) -> None:
    player = _player(gradient, shown)
    step = rule.coordinate_stepsize(player) * rule.direction(player)
    target.copy_(player.point.addcmul(step, rate))


def _player(gradient: Tensor, shown: dict[str, Any]) -> Player:
    return Player(gradient=gradient.float() if gradient.element_size() < 4 else gradient, **shown)


def _assign(state: Mapping[str, Tensor], new: Mapping[str, Tensor]) -> None:
    for key in new:
        if key not in state:
            raise DminimaxError(f"the rule returns {key}, which is not among {list(state)}")
    # One quantity's old value may be another's new one.
    changed = {
        key: value.clone() if any(value is old for old in state.values()) else value
        for key, value in new.items()
        if value is not state[key]
    }
    for key, value in changed.items():
        state[key].copy_(value)
