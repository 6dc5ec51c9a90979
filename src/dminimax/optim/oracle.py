"""From the user's backward pass to the estimate that a rule sees."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from dminimax.comm.transport import Missed
from dminimax.methods import Method
from dminimax.methods.torch_optimizers import TorchOptimizer
from dminimax.optim.gradient import Gradient, Gradients, Guard
from dminimax.optim.sketched import SketchedMean
from dminimax.optim.state import MethodState, updating


@dataclass(frozen=True)
class GradientRequest:
    """What a closure's call is for. A closure may ignore it, and reuse its batch."""

    players: str = "xy"
    """Whose gradient is wanted: "x", "y" or "xy"."""

    same_sample: bool = False
    """Whether this call must use the batch and the randomness of the one before."""


class Oracle:
    """Averaged in the node, screened, averaged over the network unless it gossips, clipped,
    decayed, reduced and tracked."""

    def __init__(self, method: Method, state: MethodState, sketched: SketchedMean | None) -> None:
        self.guard, self._sketched = Guard(state), sketched
        self.request = GradientRequest()
        self.results: list[Any] = []
        self._methods = {name: method.of(name) for name in "xy"}
        self._samples_apart, self._state = method.separate_samples, state
        self._players = state.players
        self._closure: Callable[[], Any] | None = None
        self._b = method.fresh_weight
        if self._b is not None:
            self._estimates = {name: state.vector("estimate", name) for name in "xy"}
            self._points = {name: state.vector("previous_point", name, "point") for name in "xy"}
        self._trackers = {
            name: _Tracker(state, name, own.tracking_rate)
            for name in "xy"
            if (own := method.of(name)).gradient_tracking
            or (own.needs_mean_gradient and state.gossip.mixes)
        }

    def begin(self, closure: Callable[[], Any] | None) -> None:
        self._closure, self.results = closure, []

    def estimate(self, players: str) -> Gradients:
        if self._b is not None:
            gradients = self._reduce_variance(players, self._b)
        elif self._samples_apart:
            gradients = {name: self._evaluate(name)[name] for name in players}
        else:
            gradients = self._evaluate(players)
        tracking = [name for name in players if name in self._trackers]
        for name in tracking:
            self._trackers[name].renew(gradients[name])
        return gradients | {name: self._trackers[name].mixed(gradients[name]) for name in tracking}

    def _evaluate(self, players: str, *, same_sample: bool = False) -> Gradients:
        if self._closure is not None:
            self._call(self._closure, GradientRequest(players, same_sample))
        self._state.counters["gradient_calls"] += 1
        gradients = {n: Gradient(self._players[n], self._players[n].gradient()) for n in players}
        if (team := self._state.gossip.team) is not None:
            gradients = _replaced(gradients, team.means(_spans(gradients)))
        self.guard.screen(gradients)
        if (average := self._state.gossip.average) is not None:
            try:
                means, sent = average(_spans(gradients))
            except Missed:
                means, sent = list(map(torch.zeros_like, _spans(gradients))), 0
                self._state.note_missed_sum()
            self._state.counters["bytes/average"] += sent
            gradients = _replaced(gradients, means)
        elif self._sketched is not None:
            is_second = same_sample or self._state.is_looking_ahead
            gradients = self._sketched.of(gradients, is_second=is_second)
        return {name: self._regularized(name, each) for name, each in gradients.items()}

    def _call(self, closure: Callable[[], Any], request: GradientRequest) -> None:
        if self.results:  # the earlier gradient may still be in use, and must not be written to
            for player in self._players.values():
                for parameter in player.parameters:
                    parameter.grad = None
        self.request = request
        try:
            with torch.enable_grad():
                self.results.append(closure())
        finally:
            self.request = GradientRequest()
        for player in self._players.values():  # a forward pass may have pointed one elsewhere
            player.bind()

    def _regularized(self, name: str, gradient: Gradient) -> Gradient:
        method = self._methods[name]
        if method.clip_norm is not None:
            gradient = gradient.clipped(method.clip_norm)
        if isinstance(method, TorchOptimizer):  # it has a decay of its own
            return gradient
        sign = 1 if name == "x" else -1
        decays = [sign * float(group["weight_decay"]) for group in gradient.player.groups]
        return gradient.decayed(decays) if any(decays) else gradient

    def _reduce_variance(self, players: str, b: float) -> Gradients:
        """u ← g(z; ξ) + (1 − b)(u − g(z_previous; ξ)), on one sample ξ."""
        spans = {name: self._players[name].in_spans(self._estimates[name]) for name in players}
        estimates = {n: Gradient(self._players[n], spans[n], is_local=False) for n in players}
        for estimate, span in zip(_spans(estimates), _spans(self._evaluate(players)), strict=True):
            estimate.mul_(1 - b).add_(span)
        self._swap_points()
        try:
            if self._state.counters["steps"] > 1:
                before = self._evaluate(players, same_sample=True)
                for estimate, span in zip(_spans(estimates), _spans(before), strict=True):
                    estimate.sub_(span, alpha=1 - b)
        finally:
            for name, player in self._players.items():
                player.write(self._points[name])
        return estimates

    def _swap_points(self) -> None:
        for name, player in self._players.items():
            for block in player.blocks:  # so that it needs no further copy of the model
                here, there = player.rows[:, block], self._points[name][:, block]
                held = here.clone()
                here.copy_(there)
                there.copy_(held)
            player.publish()


def _spans(gradients: Gradients) -> list[Tensor]:
    return [span for each in gradients.values() for span in each.spans]


def _replaced(gradients: Gradients, spans: list[Tensor]) -> Gradients:
    return {
        name: Gradient(each.player, [spans.pop(0) for _ in each.spans], is_local=False)
        for name, each in gradients.items()
    }


class _Tracker:
    def __init__(self, state: MethodState, name: str, rate: float) -> None:
        self._player = player = state.players[name]
        tracker, previous = state.vector("tracker", name), state.vector("previous_gradient", name)
        self._spans, self._previous_spans = player.in_spans(tracker), player.in_spans(previous)
        self._previous, self._rate = player.in_blocks(previous), rate
        self._channel = state.channel(f"tracker_{name}", tracker, "signed", name)
        state.transient |= {f"tracker_{name}", f"previous_gradient_{name}"}
        self._track = state.fuse(name)(track)

    def renew(self, gradient: Gradient) -> None:
        for index in updating([self._channel], len(gradient.blocks)):
            block = gradient.blocks[index]
            self._track(self._channel.targets[index], self._previous[index], block, self._rate)

    def mixed(self, gradient: Gradient) -> Gradient:
        self._channel.finish()
        spans = self._spans
        if self._rate < 1:  # the quick part of the gradient was left out, and stays on its node
            parts = zip(spans, gradient.spans, self._previous_spans, strict=True)
            spans = [(own - mean).add_(tracker) for tracker, own, mean in parts]
        # A tracker remembers the gradients of what has been frozen since.
        return Gradient(self._player, spans, is_local=False).without_frozen()


def track(tracker: Tensor, previous: Tensor, gradient: Tensor, rate: float) -> None:
    """s ← s + g − g_previous. With s gossiped, mean(s) = mean(g) and each s nears that mean.

    At a rate below 1, a running mean of the gradients stands for g.
    """
    if rate < 1:
        gradient = previous.lerp(gradient.to(previous.dtype), rate)
    # The change is formed first: rounding errors in the tracker's mean never fade.
    tracker.sub_(previous.sub_(gradient))
    previous.copy_(gradient)
