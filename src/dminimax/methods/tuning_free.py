"""`auto` and `auto_adam`, the methods with no stepsize. docs/methods.md derives them."""

from typing import ClassVar

import torch
from torch import Tensor
from typing_extensions import Unpack

from dminimax.methods.adam import moments
from dminimax.methods.d_adast import ALPHA, BETA
from dminimax.methods.estimators import Estimator
from dminimax.methods.method import Method, Shared, preset, with_fixed
from dminimax.methods.rule import Player, Report, Rule, State, power

FIRST_REACH = 1e-4
LEAST_COUNT = 0.1
_EXPONENTS = {"x": ALPHA, "y": BETA}
_CHUNK = 2**20  # columns at a time, so that a distance needs no copy of the model


class TuningFree(Rule):
    """The stepsize is gain · reach/√peak · count^−e, with D-AdaST's exponents and coupling.

    reach/√peak has the units of a stepsize, and count has none, so no scale is built in.
    """

    gain: ClassVar[float]

    def state(self) -> dict[str, State]:
        gossiped = State(per="node", gossip="non-negative")
        return {
            "start": State(start="point"),
            "reach": gossiped,  # the farthest that the player has been from its start
            "peak": gossiped,  # the largest squared gradient norm
            "count": gossiped,  # steps so far, the short ones counting for less
        }

    def node_stepsize(self, player: Player) -> Tensor:
        return self.gain * player.reach * player.peak.rsqrt() * _decay(player)

    def report(self, player: Player) -> Report:
        return Report(self.node_stepsize(player), _count(player), _EXPONENTS[player.name])


class Auto(TuningFree):
    """One stepsize for each player."""

    family: ClassVar[str] = "auto"
    gain: ClassVar[float] = 3.0
    most_growth: ClassVar[float] = 4.0

    def state(self) -> dict[str, State]:
        return super().state() | {
            "distance": State(per="node"),  # from the start, before the last step
            "stride": State(per="node"),  # the length of the last step
        }

    def update_node(self, player: Player) -> dict[str, Tensor]:
        (start, reach), norm_sq = _start_and_reach(player), player.gradient_norm_sq
        distance = _distance(player.point, start)
        # The share of the last step that led no farther from the start: 0 on a straight descent,
        # and near 1 when the iterates circle or shake.
        waste = (1 - (distance - player.distance) / player.stride).clamp(0, 1)
        waste = waste.masked_fill(player.stride == 0, 0)
        # A gradient that grows while steps are wasted is an instability, not a steeper slope.
        growth = (norm_sq / player.peak).nan_to_num(1).clamp(1, self.most_growth)
        peak = torch.maximum(player.peak, norm_sq)
        share = (norm_sq / peak).nan_to_num(0)
        return {
            "start": start,
            "reach": torch.maximum(reach, distance),
            "peak": peak,
            "count": player.count * growth**waste + torch.maximum(share, LEAST_COUNT * waste),
            "distance": distance,
        }

    def after_move(self, player: Player, length: Tensor) -> dict[str, Tensor]:
        return {"stride": length}


class AutoAdam(TuningFree):
    """Second moments share the step among the coordinates, and the first makes it optimistic."""

    family: ClassVar[str] = "auto_adam"
    averages_gradients: ClassVar[bool] = True
    gain: ClassVar[float] = 2.0
    optimism: ClassVar[float] = 1.5
    betas: ClassVar[tuple[float, float]] = (0.5, 0.99)
    eps: ClassVar[float] = 1e-6  # as a share of the mean second moment
    most_count: ClassVar[float] = 16.0
    _estimator: Estimator = Estimator(tracking_rate=0.03)

    def state(self) -> dict[str, State]:
        return super().state() | {
            "plateau": State(per="node", gossip="non-negative"),  # the least that peak fades to
            "level": State(per="node"),  # the mean of the second moments
            "stride": State(per="node"),  # the last step's length at the peak gradient and lr = 1
            "last": State(start="point"),
            "momentum": State(),
            "accumulator": State(),
        }

    def update_node(self, player: Player) -> dict[str, Tensor]:
        (start, reach), norm_sq = _start_and_reach(player), player.gradient_norm_sq
        size, second = player.point.shape[1], self.betas[1]
        # A spike shortens the steps at once, but not for ever.
        plateau = torch.maximum(player.plateau, size * player.level)
        peak = torch.maximum(second * player.peak, norm_sq).maximum(plateau)
        # Gossip takes back part of a noisy step, so nodes with neighbours can take longer ones.
        moved = (_distance(player.point, player.last) / player.stride).square()
        moved = moved.masked_fill(player.stride == 0, 0)
        return {
            "start": start,
            "reach": torch.maximum(reach, _distance(player.point, start)),
            "peak": peak,
            "count": player.count + moved.clamp(LEAST_COUNT, self.most_count),
            "plateau": plateau,
            "level": player.level.lerp(norm_sq / size, 1 - second),
            "last": player.point,
        }

    def update_coordinates(self, player: Player) -> dict[str, Tensor]:
        return moments(player, self.betas)

    def coordinate_stepsize(self, player: Player) -> Tensor:
        damped = player.accumulator + self.eps * player.level
        return power(player.level, 0.5) / power(damped, 0.5)

    def direction(self, player: Player) -> Tensor:
        return player.momentum.lerp(player.gradient, 1 + self.optimism)

    def after_move(self, player: Player, length: Tensor) -> dict[str, Tensor]:
        # Without lr, so that steps shortened by a warm-up or in a group count for less.
        return {"stride": self.gain * player.reach * _decay(player)}


@preset
def auto(**shared: Unpack[Shared]) -> Method:
    """No stepsize to choose, whatever the scale of the loss or the distance to the solution.

    The step is the distance travelled so far over the size of the gradients so far. Both are
    gossiped, and the gradients are tracked.
    """
    return Auto(lr_x=1.0, lr_y=1.0, **with_fixed("auto", shared, gradient_tracking=True))


@preset
def auto_adam(**shared: Unpack[Shared]) -> Method:
    """`auto` with a stepsize for each coordinate, for neural networks, GANs and games that rotate.

    It keeps six more copies of the model, where `auto` keeps three.
    """
    return AutoAdam(lr_x=1.0, lr_y=1.0, **with_fixed("auto_adam", shared, gradient_tracking=True))


def _start_and_reach(player: Player) -> tuple[Tensor, Tensor]:
    if player.updates > 1:
        return player.start, player.reach
    start = player.point  # it may have been loaded since the state was made
    return start, FIRST_REACH * (1 + _distance(start, start.new_zeros(()).expand_as(start)))


def _count(player: Player) -> Tensor:
    count = player.count.clamp(min=1)
    if player.name == "x" and player.opponent:
        return torch.maximum(count, player.opponent.count)
    return count


def _decay(player: Player) -> Tensor:
    return _count(player) ** -_EXPONENTS[player.name]


def _distance(here: Tensor, there: Tensor) -> Tensor:
    pairs = zip(here.split(_CHUNK, 1), there.split(_CHUNK, 1), strict=True)
    squares = [(a - b).square_().sum(1, keepdim=True) for a, b in pairs]
    return torch.cat(squares, 1).sum(1, keepdim=True, dtype=torch.float64).sqrt()
