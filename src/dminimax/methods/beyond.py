"""Methods beyond the paper, and the baselines they are compared with."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from typing_extensions import Unpack

from dminimax.errors import OptionError, check_number
from dminimax.methods.method import Method, Parts, compose, with_fixed
from dminimax.methods.paper import dadast, dadast_adam
from dminimax.methods.rule_options import ALPHA, BETA, BETAS, EPS, INIT
from dminimax.methods.rules import Rule
from dminimax.methods.tuning_free import TuningFree


def auto(**parts: Unpack[Parts]) -> Method:
    """No stepsize to choose, whatever the scale of the loss or the distance to the solution.

    The step is the distance travelled so far over the size of the gradients so far. Both are
    gossiped, and the gradients are tracked. See docs/methods.md for the recurrence.
    """
    parts = with_fixed("auto", parts, gradient_tracking=True)
    return compose("auto", 1.0, 1.0, partial(TuningFree), **parts)


def gt_gda(lr_x: float = 0.1, lr_y: float = 0.1, **parts: Unpack[Parts]) -> Method:
    """`dgda` along s ← W(s + g − g_previous), which removes the bias of unlike nodes."""
    parts = with_fixed("gt_gda", parts, gradient_tracking=True)
    return compose("gt_gda", lr_x, lr_y, partial(Rule), **parts)


def dadast_gt(
    lr_x: float = 1.0,
    lr_y: float = 1.0,
    *,
    alpha: float = ALPHA,
    beta: float = BETA,
    init: float = INIT,
    one_round: bool = False,
    coordinatewise: bool = False,
    track_every: int = 1,
    **parts: Unpack[Parts],
) -> Method:
    """`dadast` with gradient tracking: the tracker replaces g, in the accumulators too."""
    method = dadast(
        lr_x,
        lr_y,
        alpha=alpha,
        beta=beta,
        init=init,
        one_round=one_round,
        coordinatewise=coordinatewise,
        track_every=track_every,
        **with_fixed("dadast_gt", parts, gradient_tracking=True),
    )
    return replace(method, name="dadast_gt")


def dadast_adam_gt(
    lr_x: float = 1e-3,
    lr_y: float = 1e-3,
    *,
    alpha: float = ALPHA,
    beta: float = BETA,
    betas: Sequence[float] = BETAS,
    eps: float = EPS,
    track_every: int = 1,
    **parts: Unpack[Parts],
) -> Method:
    """`dadast_adam` with gradient tracking."""
    parts = with_fixed("dadast_adam_gt", parts, gradient_tracking=True)
    method = dadast_adam(
        lr_x, lr_y, alpha=alpha, beta=beta, betas=betas, eps=eps, track_every=track_every, **parts
    )
    return replace(method, name="dadast_adam_gt")


def extragradient(lr_x: float = 0.1, lr_y: float = 0.1, **parts: Unpack[Parts]) -> Method:
    """z' = W(z ∓ lr·g(z)), then z ← W(z ∓ lr·g(z')). It needs `step(closure)`."""
    parts = with_fixed("extragradient", parts, schedule="extragradient")
    return compose("extragradient", lr_x, lr_y, partial(Rule), **parts)


def dposg(lr_x: float = 0.1, lr_y: float = 0.1, **parts: Unpack[Parts]) -> Method:
    """Optimistic descent-ascent: `extragradient` that looks ahead with the previous gradient."""
    parts = with_fixed("dposg", parts, schedule="optimistic")
    return compose("dposg", lr_x, lr_y, partial(Rule), **parts)


def dm_hsgd(
    lr_x: float = 0.1, lr_y: float = 0.1, *, b: float = 0.1, **parts: Unpack[Parts]
) -> Method:
    """Tracks u ← g(z; ξ) + (1 − b)(u − g(z_previous; ξ)). It needs `step(closure)`."""
    check_number("b", b, above=0)
    if b > 1:
        raise OptionError(f"b must be at most 1, not {b}")
    parts = with_fixed(
        "dm_hsgd", parts, gradient_tracking=True, schedule="simultaneous", separate_samples=False
    )
    return replace(compose("dm_hsgd", lr_x, lr_y, partial(Rule), **parts), variance_reduction=b)
