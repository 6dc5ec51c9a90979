"""`auto`, the method with no stepsize. docs/methods.md derives it."""

from collections.abc import Callable
from typing import ClassVar

import torch
from torch import Tensor
from typing_extensions import Unpack

from dminimax.methods.adam import moments
from dminimax.methods.method import Method, Shared, preset, with_fixed
from dminimax.methods.rule import Player, Report, Rule, State, power

_GAIN, _FIRST_REACH = 2.0, 1e-4
_BETAS, _EPS = (0.5, 0.99), 1e-6  # eps is a share of the mean second moment
_LEAST_COUNT, _MOST_COUNT = 0.1, 16.0
_PEAK_FADE, _TREND_RATE = 0.9, 0.05
_MOST_LEAD, _LEAD_SLOPE = 2.5, 3.25
_MOST_UPHILL = 0.2
# Below ½, noise alone would lengthen y's steps without end, through its reach.
_EXPONENTS = {"x": 0.6, "y": 0.5}
_CHUNK = 2**20  # columns at a time, so that a sum over them needs no copy of the model


class Auto(Rule):
    """The stepsize is gain · reach/√peak · count^−e, coupled as D-AdaST's is.

    reach/√peak has the units of a stepsize, and count has none, so no scale is built in.
    """

    family: ClassVar[str] = "auto"
    averages_gradients: ClassVar[bool] = True
    tracking_rate: ClassVar[float] = 0.03
    _least_lead: float = 0.0
    _rounding: float = 0.0

    def state(self) -> dict[str, State]:
        gossiped, local = State(per="node", gossip="non-negative"), State(per="node")
        return {
            "start": State(start="point"),
            "last": State(start="point"),
            "momentum": State(),
            "accumulator": State(),
            "reach": gossiped,  # the farthest that the player has been from its start
            "peak": gossiped,  # the largest squared gradient norm of late
            "count": gossiped,  # steps so far, the short ones counting for less
            "plateau": gossiped,  # the least that peak fades to
            "level": local,  # the mean of the second moments
            "stride": local,  # the last step's length at the peak gradient and lr = 1
            "energy": local,  # the squared gradient norm, averaged as the momentum is
            "noise": local,  # 1 when the gradients have nothing in common, and 0 when they agree
            "lead": local,  # 0 follows the momentum, 1 the gradient, and more looks ahead
            "slope": local,  # of the player's loss, away from the start
            "steepness": local,  # the same, without its sign
        }

    def with_momentum_up_to(self, most: float) -> Method:
        (copy := self.model_copy())._least_lead = max(0.0, 1 - most / _BETAS[0])
        return copy

    def with_rounding(self, share: float) -> Method:
        (copy := self.model_copy())._rounding = share
        return copy

    def update_node(self, player: Player) -> dict[str, Tensor]:
        norm_sq, size = player.gradient_norm_sq, player.point.shape[1]
        # A spike shortens the steps at once, but not for ever.
        plateau = torch.maximum(player.plateau, size * player.level)
        peak = torch.maximum(_PEAK_FADE * player.peak, norm_sq).maximum(plateau)
        # Gossip takes back part of a noisy step, so nodes with neighbours can take longer ones.
        expected = player.stride.square()
        if self._rounding:  # or it would pass for long moves, and shorten the steps for good
            expected = expected + self._rounding**2 * _summed(torch.square, player.point)
        moved = _distance_sq(player.point, player.last) / expected
        moved = moved.masked_fill(player.stride == 0, 0).clamp(_LEAST_COUNT, _MOST_COUNT)
        # Looking ahead damps a game's rotation, but amplifies noise.
        kept = (_summed(torch.square, player.momentum) / player.energy).nan_to_num(1, 1)
        noise = player.noise.lerp((1 - kept) * (1 + _BETAS[0]) / (2 * _BETAS[0]), _TREND_RATE)
        return _travel(player) | {
            "peak": peak,
            "count": player.count + moved,
            "plateau": plateau,
            "level": player.level.lerp(norm_sq / size, 1 - _BETAS[1]),
            "energy": player.energy.lerp(norm_sq, 1 - _BETAS[0]),
            "noise": noise,
            "lead": (_LEAD_SLOPE * (1 - noise)).clamp(self._least_lead, _MOST_LEAD),
            "last": player.point,
        }

    def update_coordinates(self, player: Player) -> dict[str, Tensor]:
        return moments(player, _BETAS)

    def node_stepsize(self, player: Player) -> Tensor:
        return _stride(player) * player.peak.rsqrt()

    def coordinate_stepsize(self, player: Player) -> Tensor:
        return power(player.level, 0.5) / power(player.accumulator + _EPS * player.level, 0.5)

    def direction(self, player: Player) -> Tensor:
        return player.momentum.lerp(player.gradient, player.lead)

    def after_move(self, player: Player) -> dict[str, Tensor]:
        # Without lr, so that steps shortened by a warm-up or in a group count for less.
        return {"stride": _stride(player)}

    def report(self, player: Player) -> Report:
        return Report(self.node_stepsize(player), _count(player), _EXPONENTS[player.name])


@preset
def auto(**shared: Unpack[Shared]) -> Method:
    """No stepsize to choose, whatever the scale of the loss or the distance to the solution.

    The step is the distance travelled so far over the size of the gradients so far. Both are
    gossiped, and the gradients are tracked. It keeps six more copies of the model.
    """
    return Auto(lr_x=1.0, lr_y=1.0, **with_fixed("auto", shared, gradient_tracking=True))


def _travel(player: Player) -> dict[str, Tensor]:
    if player.updates == 1:  # the point may have been loaded since the state was made
        size = _summed(torch.square, player.point).sqrt()
        share = max(_FIRST_REACH, torch.finfo(player.point.dtype).eps)  # less would round away
        return {"start": player.point, "reach": share * (1 + size)}
    slope = _summed(lambda m, z, z0: (z - z0).mul_(m), player.momentum, player.point, player.start)
    steepness = player.steepness.lerp(slope.abs(), _TREND_RATE)
    slope = player.slope.lerp(slope if player.name == "x" else -slope, _TREND_RATE)
    # Distance that was gained uphill is an overshoot, and no reason for longer steps.
    gained = _distance_sq(player.point, player.start).sqrt()
    gained = gained.masked_fill(slope > _MOST_UPHILL * steepness, 0)
    return {"reach": torch.maximum(player.reach, gained), "slope": slope, "steepness": steepness}


def _count(player: Player) -> Tensor:
    count = player.count.clamp(min=1)
    if player.name == "x" and player.opponent:
        return torch.maximum(count, player.opponent.count)
    return count


def _stride(player: Player) -> Tensor:
    return _GAIN * player.reach * _count(player) ** -_EXPONENTS[player.name]


def _distance_sq(here: Tensor, there: Tensor) -> Tensor:
    return _summed(lambda a, b: (a - b).square_(), here, there)


def _summed(terms: Callable[..., Tensor], *vectors: Tensor) -> Tensor:
    chunks = zip(*(vector.split(_CHUNK, 1) for vector in vectors), strict=True)
    sums = [
        terms(*(c.float() if c.element_size() < 4 else c for c in each)).sum(1) for each in chunks
    ]
    return torch.stack(sums, 1).sum(1, keepdim=True, dtype=torch.float64)
