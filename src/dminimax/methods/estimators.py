"""Gradient estimators, coordinate by coordinate. The estimate replaces g in any rule."""

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Estimator:
    """How a method's estimate departs from the gradient, beyond the options that all share."""

    tracking_rate: float = 1.0
    """Below 1, only a running mean of the gradients is tracked."""

    b: float | None = None
    """Reduce the variance, with this weight on the fresh gradient. It takes a second point."""


def track(tracker: Tensor, previous: Tensor, gradient: Tensor, rate: float) -> None:
    """s ← s + g − g_previous. With s gossiped, mean(s) = mean(g) and each s nears that mean.

    At a rate below 1, a running mean of the gradients stands for g.
    """
    if rate < 1:
        gradient = previous.lerp(gradient.to(previous.dtype), rate)
    # The change is formed first: rounding errors in the tracker's mean never fade.
    tracker.sub_(previous.sub_(gradient))
    previous.copy_(gradient)


def add_gradient_here(estimate: Tensor, gradient: Tensor, b: float) -> None:
    """The first half of u ← g(z; ξ) + (1 − b)(u − g(z_previous; ξ))."""
    estimate.mul_(1 - b).add_(gradient)


def subtract_gradient_before(estimate: Tensor, gradient: Tensor, b: float) -> None:
    """The second, on the same sample ξ."""
    estimate.sub_(gradient, alpha=1 - b)
