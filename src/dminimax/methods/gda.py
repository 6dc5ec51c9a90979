"""Descent-ascent with constant stepsizes, and its variants in the estimator or the order."""

from typing import Annotated, ClassVar

from pydantic import Field
from typing_extensions import Unpack

from dminimax.methods.method import Method, Shared, preset, with_fixed
from dminimax.methods.rule import Rule
from dminimax.settings.options import Positive


class Constant(Rule):
    family: ClassVar[str] = "constant"


@preset
def dgda(lr_x: float = 0.1, lr_y: float = 0.1, **shared: Unpack[Shared]) -> Method:
    """x ← W(x − lr_x·g_x) and y ← P(W(y + lr_y·g_y))."""
    return Constant(lr_x=lr_x, lr_y=lr_y, **shared)


@preset
def gt_gda(lr_x: float = 0.1, lr_y: float = 0.1, **shared: Unpack[Shared]) -> Method:
    """`dgda` along s ← W(s + g − g_previous), which removes the bias of heterogeneous data."""
    return dgda(lr_x, lr_y, **with_fixed("gt_gda", shared, gradient_tracking=True))


@preset
def extragradient(lr_x: float = 0.1, lr_y: float = 0.1, **shared: Unpack[Shared]) -> Method:
    """z' = W(z ∓ lr·g(z)), then z ← W(z ∓ lr·g(z')). It needs `step(closure)`."""
    return dgda(lr_x, lr_y, **with_fixed("extragradient", shared, schedule="extragradient"))


@preset
def dposg(lr_x: float = 0.1, lr_y: float = 0.1, **shared: Unpack[Shared]) -> Method:
    """Optimistic descent-ascent: `extragradient` that looks ahead with the previous gradient."""
    return dgda(lr_x, lr_y, **with_fixed("dposg", shared, schedule="optimistic"))


@preset
def dm_hsgd(
    lr_x: float = 0.1,
    lr_y: float = 0.1,
    *,
    b: Annotated[Positive, Field(le=1)] = 0.1,
    **shared: Unpack[Shared],
) -> Method:
    """Tracks u ← g(z; ξ) + (1 − b)(u − g(z_previous; ξ)). It needs `step(closure)`."""
    fixed = {"gradient_tracking": True, "schedule": "simultaneous", "separate_samples": False}
    method = dgda(lr_x, lr_y, **with_fixed("dm_hsgd", shared, **fixed))
    method._fresh_weight = float(b)
    return method
