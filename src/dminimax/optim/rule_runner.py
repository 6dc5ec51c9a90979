"""Running a rule's pure functions for one player, a block at a time."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from dminimax.errors import DminimaxError
from dminimax.gossip.channel import Channel
from dminimax.methods.rule import Player, Report, Rule
from dminimax.optim.gradient import Gradient
from dminimax.optim.players import Group
from dminimax.optim.state import MethodState

_RESERVED = frozenset(Player.__annotations__)


class RuleRunner:
    """`scalars` has the columns for the rule's per-node state."""

    def __init__(
        self,
        name: str,
        rule: Rule,
        state: MethodState,
        groups: Sequence[Group],
        scalars: dict[str, Tensor],
    ) -> None:
        declared = rule.state()
        for key in _RESERVED.intersection(declared):
            raise DminimaxError(f"the name {key} is taken; give the rule's state another")
        self.opponent: RuleRunner | None = None
        self.has_one_stepsize = rule.has_one_stepsize
        self.knows_metric = rule.averages_gradients or not rule.defines("direction")
        self._name, self._rule, self._groups, self._scalars = name, rule, groups, scalars
        self._player, self._counters = state.players[name], state.counters
        self._vectors = {
            key: state.vector(key, name, each.start)
            for key, each in declared.items()
            if each.per == "coordinate"
        }
        self._channels = [
            (
                state.channel(f"{key}_{name}", self._vectors[key], kind, name, every=each.every),
                each.late,
            )
            for key, each in declared.items()
            if key in self._vectors and (kind := each.gossip)
        ]
        self._points = self._player.in_blocks(self._player.rows)
        self._blocks = [
            {key: vector[:, block] for key, vector in self._vectors.items()}
            for block in self._player.blocks
        ]
        self._block_groups = [span.group for span in self._player.spans for _ in span.blocks]
        self._dtype = torch.promote_types(self._player.rows.dtype, torch.float32)
        self._ones = state.scalars(1) + 1
        self._updates_coordinates = rule.defines("update_coordinates")
        self._follows_gradient = not rule.defines("coordinate_stepsize", "direction")
        self._update, self._step = state.fuse(name)(_update_block), state.fuse(name)(_step_block)

    def update_node(self, gradient: Gradient) -> None:
        new = self._rule.update_node(self._whole(gradient_norm_sq=gradient.norm_sq))
        _assign(self._scalars | self._vectors, new)

    def update_coordinates(self, gradient: Gradient) -> list[tuple[Channel, bool]]:
        """Returns the channels that are under way, and for each whether it may finish late."""
        for channel, _ in self._channels:
            channel.begin()
        columns = self._columns() if self._updates_coordinates else {}
        for index, block in enumerate(gradient.blocks):
            for channel, _ in self._channels:
                channel.open(index)
            if self._updates_coordinates:
                shown = (self._points[index], block, self._blocks[index], columns)
                self._update(*shown, self._rule, self._name)
            for channel, _ in self._channels:
                channel.send(index)
        return self._channels

    def move(self, gradient: Gradient, channel: Channel) -> None:
        """Add the step to each block of the player, and send it off."""
        whole = self._whole(gradient_norm_sq=gradient.norm_sq)
        stepsize, sign = self._ones * self._rule.node_stepsize(whole), 1 - 2 * (self._name == "x")
        # An empty accumulator gives an infinite stepsize to a zero gradient: that is no step.
        rates = [
            (sign * float(group["lr"]) * stepsize).to(self._dtype).nan_to_num_(0, 0, 0)
            for group in self._groups
        ]
        _assign(self._scalars, self._rule.after_move(whole))
        columns = {} if self._follows_gradient else self._columns()
        channel.begin()
        for index, block in enumerate(gradient.blocks):
            channel.open(index)
            source, target = channel.sources[index], channel.targets[index]
            rate = rates[self._block_groups[index]]
            if self._follows_gradient:  # one pass as it stands
                torch.addcmul(source, block, rate, out=target)
            else:
                shown = (source, block, self._blocks[index], columns)
                self._step(target, rate, *shown, self._rule, self._name)
            channel.send(index)

    def stepsizes(self, columns: slice, gradient: Gradient) -> Tensor | float:
        """Of these coordinates, up to a factor for each node and to their groups' `lr`."""
        vectors = {key: vector[:, columns] for key, vector in self._vectors.items()}
        point, slope = self._player.rows[:, columns], torch.cat([*gradient.spans], 1)[:, columns]
        shown = _shown(point, slope, vectors, self._columns(), self._name)
        return self._rule.coordinate_stepsize(shown)

    def report(self) -> Report:
        return self._rule.report(self._whole(gradient_norm_sq=0 * self._ones))

    def _whole(self, **known: Tensor) -> Player:
        player = self._alone(**known)
        player.opponent = self.opponent._alone() if self.opponent else None
        return player

    def _alone(self, **known: Tensor) -> Player:
        updates, state = self._counters[f"updates_{self._name}"], self._scalars | self._vectors
        return Player(name=self._name, point=self._player.rows, updates=updates, **state, **known)

    def _columns(self) -> dict[str, Tensor]:
        return {key: column.to(self._dtype) for key, column in self._scalars.items()}


def _update_block(
    point: Tensor,
    gradient: Tensor,
    vectors: dict[str, Tensor],
    columns: dict[str, Tensor],
    rule: Rule,
    name: str,
) -> None:
    _assign(vectors, rule.update_coordinates(_shown(point, gradient, vectors, columns, name)))


def _step_block(
    target: Tensor,
    rate: Tensor,
    point: Tensor,
    gradient: Tensor,
    vectors: dict[str, Tensor],
    columns: dict[str, Tensor],
    rule: Rule,
    name: str,
) -> None:
    player = _shown(point, gradient, vectors, columns, name)
    target.copy_(point.addcmul(rule.coordinate_stepsize(player) * rule.direction(player), rate))


def _shown(
    point: Tensor,
    gradient: Tensor,
    vectors: dict[str, Tensor],
    columns: dict[str, Tensor],
    name: str,
) -> Player:
    wide = gradient.float() if gradient.element_size() < 4 else gradient
    return Player(name=name, point=point, gradient=wide, **vectors, **columns)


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
