"""ε of a census and of some steps, by Opacus's PRV accountant."""

import math
import warnings
from functools import cache

from dminimax.errors import DminimaxError, requiring

NAMES_SHARE = 0.1  # of δ: the chance that the name of a single row passes its threshold
_CENSUS_SHARE = 0.025  # of the budget's 1/σ², for each of the census's releases
_TOLERANCE = 0.005  # of ε


@cache
def epsilon_of(census: float, sigma: float, rate: float, steps: int, delta: float) -> float:
    """`census` is the sum of 1/σ² over its releases, which together are one Gaussian."""
    with requiring("privacy"):
        from opacus.accountants import PRVAccountant

    accountant = PRVAccountant()
    accountant.history = [(census**-0.5, 1.0, 1)] if census else []
    accountant.history += [(sigma, rate, steps)] if steps else []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of a log of 0 at rate 1, and of orders that size its grid
        return (
            float(accountant.get_epsilon((1 - NAMES_SHARE) * delta)) if accountant.history else 0.0
        )


def census_sigma(epsilon: float, delta: float) -> float:
    """From the one Gaussian release that would spend all (Balle and Wang, ICML 2018)."""
    from scipy.optimize import brentq
    from scipy.stats import norm

    def excess(mu: float) -> float:
        tails = norm.cdf(mu / 2 - epsilon / mu), norm.logcdf(-mu / 2 - epsilon / mu)
        return tails[0] - math.exp(epsilon + tails[1]) - delta

    return 1 / (brentq(excess, 1e-4, 100) * _CENSUS_SHARE**0.5)


def sigma_for(epsilon: float, delta: float, census: float, rate: float, steps: int) -> float:
    """Nearly the least with which the census and the steps stay within `epsilon`."""
    left = census_sigma(epsilon, delta) ** -2 / _CENSUS_SHARE - census
    if left < census:
        raise DminimaxError(
            "earlier starts in this folder have spent most of privacy.epsilon on the census"
        )
    # The central limit gives a first guess, since the accountant is slow where ε is large.
    sigma = max(math.log1p(left / (rate**2 * max(steps, 1))) ** -0.5, 0.25)
    low, high = 0.0, math.inf
    while high - low > 1e-3 * low:
        spent = epsilon_of(census, sigma, rate, max(steps, 1), delta)
        low, high = (sigma, high) if spent > epsilon else (low, sigma)
        if 0 <= 1 - spent / epsilon < 2 * _TOLERANCE:
            break
        guess = sigma * (spent / epsilon / (1 - _TOLERANCE)) ** 0.6
        sigma = guess if low < guess < high else (low + high) / 2
    return high
