"""`auto`, the method with no stepsize. docs/methods.md derives it."""

from typing import ClassVar

import torch
from torch import Tensor
from typing_extensions import Unpack

from dminimax.methods.d_adast import ALPHA, BETA
from dminimax.methods.method import Method, Shared, preset, with_fixed
from dminimax.methods.rule import Player, Report, Rule, State

GAIN = 3.0
FIRST_REACH = 1e-4
LEAST_COUNT = 0.1
MOST_GROWTH = 4.0
_EXPONENTS = {"x": ALPHA, "y": BETA}
_CHUNK = 2**20  # columns at a time, so that a distance needs no copy of the model


class TuningFree(Rule):
    """The stepsize is GAIN · reach/√peak · count^−e, with D-AdaST's exponents and coupling.

    reach/√peak has the units of a stepsize, and count has none, so no scale is built in.
    """

    family: ClassVar[str] = "auto"

    def state(self) -> dict[str, State]:
        gossiped, local = State(per="node", gossip="non-negative"), State(per="node")
        return {
            "start": State(start="point"),
            "reach": gossiped,  # the farthest that the player has been from its start
            "peak": gossiped,  # the largest squared gradient norm
            "count": gossiped,  # steps so far, each counted by its squared norm over the peak
            "distance": local,  # from the start, before the last step
            "stride": local,  # the length of the last step
        }

    def update_node(self, player: Player) -> dict[str, Tensor]:
        start, reach, norm_sq = player.start, player.reach, player.gradient_norm_sq
        if player.updates == 1:  # the point may have been loaded since the state was made
            start = player.point
            reach = FIRST_REACH * (1 + _distance(start, start.new_zeros(()).expand_as(start)))
        distance = _distance(player.point, start)
        # The share of the last step that led no farther from the start: 0 on a straight descent,
        # and near 1 when the iterates circle or shake.
        waste = (1 - (distance - player.distance) / player.stride).clamp(0, 1)
        waste = waste.masked_fill(player.stride == 0, 0)
        # A gradient that grows while steps are wasted is an instability, not a steeper slope.
        growth = (norm_sq / player.peak).nan_to_num(1).clamp(1, MOST_GROWTH)
        peak = torch.maximum(player.peak, norm_sq)
        share = (norm_sq / peak).nan_to_num(0)
        return {
            "start": start,
            "reach": torch.maximum(reach, distance),
            "peak": peak,
            "count": player.count * growth**waste + torch.maximum(share, LEAST_COUNT * waste),
            "distance": distance,
        }

    def node_stepsize(self, player: Player) -> Tensor:
        decay = _count(player) ** -_EXPONENTS[player.name]
        return GAIN * player.reach * player.peak.rsqrt() * decay

    def after_move(self, player: Player, length: Tensor) -> dict[str, Tensor]:
        return {"stride": length}

    def report(self, player: Player) -> Report:
        return Report(self.node_stepsize(player), _count(player), _EXPONENTS[player.name])


@preset
def auto(**shared: Unpack[Shared]) -> Method:
    """No stepsize to choose, whatever the scale of the loss or the distance to the solution.

    The step is the distance travelled so far over the size of the gradients so far. Both are
    gossiped, and the gradients are tracked.
    """
    return TuningFree(lr_x=1.0, lr_y=1.0, **with_fixed("auto", shared, gradient_tracking=True))


def _count(player: Player) -> Tensor:
    count = player.count.clamp(min=1)
    if player.name == "x" and player.opponent:
        return torch.maximum(count, player.opponent.count)
    return count


def _distance(here: Tensor, there: Tensor) -> Tensor:
    pairs = zip(here.split(_CHUNK, 1), there.split(_CHUNK, 1), strict=True)
    squares = [(a - b).square_().sum(1, keepdim=True) for a, b in pairs]
    return torch.cat(squares, 1).sum(1, keepdim=True, dtype=torch.float64).sqrt()
