"""Stepsize rules with their options checked and bound."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from dminimax.errors import OptionError, check_count, check_flag, check_number
from dminimax.methods.coordinatewise import AdaGrad, Adam
from dminimax.methods.rules import AdaGradNorm

ALPHA, BETA, INIT = 0.6, 0.4, 1e-6
BETAS, EPS = (0.9, 0.999), 1e-8


def ordered(alpha: float, beta: float) -> dict[str, float]:
    """The exponents that separate the two players' time scales."""
    check_number("alpha", alpha, above=0, below=1)
    check_number("beta", beta, above=0, below=1)
    if not beta < alpha:
        raise OptionError(f"beta ({beta}) must be below alpha ({alpha}): 0 < beta < alpha < 1")
    return {"alpha": alpha, "beta": beta}


def adagrad(
    exponents: dict[str, Any],
    init: float,
    coordinatewise: bool,
    *,
    couple: bool,
    tracked: bool = False,
    one_round: bool = False,
    track_every: int = 1,
) -> partial[Any]:
    check_number("init", init, at_least=0)
    check_flag("coordinatewise", coordinatewise)
    check_flag("couple", couple)
    check_flag("one_round", one_round)
    check_count("track_every", track_every)
    if track_every > 1 and not coordinatewise:
        raise OptionError("track_every needs coordinatewise=True: two scalars cost nothing to send")
    rule = partial(AdaGrad, track_every=track_every) if coordinatewise else partial(AdaGradNorm)
    return partial(
        rule, **exponents, init=init, couple=couple, tracked=tracked, one_round=one_round
    )


def adam(
    exponents: dict[str, Any],
    betas: Sequence[float],
    eps: float,
    *,
    couple: bool,
    tracked: bool = False,
    track_every: int = 1,
) -> partial[Any]:
    if not isinstance(betas, list | tuple) or len(betas) != 2:
        raise OptionError(f"betas must be a pair of numbers, not {betas!r}")
    for value in betas:
        check_number("betas", value, at_least=0, below=1)
    check_number("eps", eps, at_least=0)
    check_count("track_every", track_every)
    return partial(
        Adam,
        **exponents,
        betas=(betas[0], betas[1]),
        eps=eps,
        couple=couple,
        tracked=tracked,
        track_every=track_every,
    )
