"""The methods of Huang, Li, Shen, He and Xu, NeurIPS 2024 (arXiv:2406.02939).

All end a step with x ← W(x − step·g_x) and y ← P(W(y + step·g_y)). They differ in the step.
Each also takes `gradient_tracking`, `schedule`, `critic_steps` and `separate_samples`.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from typing_extensions import Unpack

from dminimax.errors import check_number
from dminimax.methods.method import Method, Parts, compose, with_fixed
from dminimax.methods.rule_options import ALPHA, BETA, BETAS, EPS, INIT, adagrad, adam, ordered
from dminimax.methods.rules import Rule
from dminimax.methods.schedules import Nested

_HALVES = {"alpha": 0.5, "beta": 0.5}


def dgda(lr_x: float = 0.1, lr_y: float = 0.1, **parts: Unpack[Parts]) -> Method:
    """Gradient descent-ascent with constant stepsizes."""
    return compose("dgda", lr_x, lr_y, partial(Rule), **parts)


def dtiada(
    lr_x: float = 1.0,
    lr_y: float = 1.0,
    *,
    alpha: float = ALPHA,
    beta: float = BETA,
    init: float = INIT,
    couple: bool = True,
    coordinatewise: bool = False,
    **parts: Unpack[Parts],
) -> Method:
    """`dadast` with accumulators that stay local: m ← m + ‖g‖².

    Nodes then take steps of different sizes, and can settle on a wrong point. With
    `couple=False`, x's step is lr_x·m_x^−α.
    """
    rule = adagrad(ordered(alpha, beta), init, coordinatewise, couple=couple)
    return compose("dtiada", lr_x, lr_y, rule, **parts)


def dadast(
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
    """D-AdaST: adaptive stepsizes that the nodes gossip, and so agree on.

    m ← W(m + ‖g‖²) for each player. x's step is lr_x·max(m_x, m_y)^−α, and y's lr_y·m_y^−β.

    Args:
        alpha, beta: the exponents, with 0 < beta < alpha < 1.
        init: where the accumulators start.
        one_round: step with the unmixed m + ‖g‖², and send m along with the parameters.
        coordinatewise: accumulate g⊙g, which doubles the bytes sent.
        track_every: mix coordinate-wise accumulators only at every so many steps.

    Example:
        opt = dm.Minimax(model, adversary, dm.methods.dadast(lr_x=1.0, lr_y=0.1), net)
    """
    rule = adagrad(
        ordered(alpha, beta),
        init,
        coordinatewise,
        couple=True,
        tracked=True,
        one_round=one_round,
        track_every=track_every,
    )
    return compose("dadast", lr_x, lr_y, rule, **parts)


def dadagrad(
    lr_x: float = 1.0,
    lr_y: float = 1.0,
    *,
    init: float = INIT,
    coordinatewise: bool = False,
    **parts: Unpack[Parts],
) -> Method:
    """Local AdaGrad for each player on its own: the step is lr·m^−½."""
    rule = adagrad(_HALVES, init, coordinatewise, couple=False)
    return compose("dadagrad", lr_x, lr_y, rule, **parts)


def dneada(
    lr_x: float = 1.0,
    lr_y: float = 1.0,
    *,
    kappa: float = 0.1,
    init: float = INIT,
    coordinatewise: bool = False,
    **parts: Unpack[Parts],
) -> Method:
    """`dadagrad` with ⌈kappa·k⌉ moves of y before x's k-th, up to `critic_steps` (10 here)."""
    check_number("kappa", kappa, above=0)
    parts = with_fixed("dneada", {"critic_steps": 10, **parts}, schedule="alternating")
    method = dadagrad(lr_x, lr_y, init=init, coordinatewise=coordinatewise, **parts)
    schedule = partial(Nested, kappa=kappa, critic_steps=parts["critic_steps"])
    return replace(method, name="dneada", schedule=schedule)


def dadam(
    lr_x: float = 1e-3,
    lr_y: float = 1e-3,
    *,
    betas: Sequence[float] = BETAS,
    eps: float = EPS,
    **parts: Unpack[Parts],
) -> Method:
    """Local Adam for each player on its own."""
    return compose("dadam", lr_x, lr_y, adam(_HALVES, betas, eps, couple=False), **parts)


def dtiada_adam(
    lr_x: float = 1e-3,
    lr_y: float = 1e-3,
    *,
    alpha: float = ALPHA,
    beta: float = BETA,
    betas: Sequence[float] = BETAS,
    eps: float = EPS,
    **parts: Unpack[Parts],
) -> Method:
    """`dadast_adam` with second moments that stay local."""
    rule = adam(ordered(alpha, beta), betas, eps, couple=True)
    return compose("dtiada_adam", lr_x, lr_y, rule, **parts)


def dadast_adam(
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
    """D-AdaST with Adam's moments: v ← W(β₂·v + (1 − β₂)·g⊙g), and a local momentum m.

    The step is lr·ψ·(m/(1 − β₁ᵗ)) / (v^e/√(1 − β₂ᵗ) + eps). For y, e = beta and ψ = 1. For x,
    e = alpha and ψ = (Σv_x / max(Σv_x, Σv_y))^alpha. Mixing v doubles the bytes sent, unless
    `track_every` spreads it out.
    """
    rule = adam(
        ordered(alpha, beta), betas, eps, couple=True, tracked=True, track_every=track_every
    )
    return compose("dadast_adam", lr_x, lr_y, rule, **parts)
