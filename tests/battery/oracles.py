"""Each problem's solution on some nodes' pooled data, by SciPy and from its definition alone.

A model is linear, with two classes, so it is the vector (weights, bias) of one margin.
"""

from functools import cache

import numpy as np
from scipy.optimize import brentq, minimize
from scipy.special import expit

SIZES, ETA, SITES_ETA, SLACK = (60, 30, 60), 2.0, 0.5, 0.03


@cache
def shard(node):
    """The sites differ in size, in their shares of classes and groups, and in the true rule."""
    draw, size = np.random.default_rng(node), SIZES[node]
    groups = (np.arange(size) < size * (0.3, 0.2, 0.85)[node]).astype(np.int64)
    inputs = draw.normal(size=(size, 2)) + np.outer(groups - 0.5, [1.0, 0.0])
    rule = np.array([(1.0, 0.8), (0.9, 0.4), (0.8, -1.2)][node])
    chances = expit(inputs @ rule / 2 + (-0.5, -0.7, 1.0)[node])
    return inputs, (draw.random(size) < chances).astype(np.int64), groups


def solve(problem, nodes, weighting):
    inputs, labels, groups = map(np.concatenate, zip(*map(shard, nodes), strict=True))
    sites = np.repeat(nodes, [SIZES[node] for node in nodes])
    weights = np.concatenate([np.full(SIZES[node], 1 / SIZES[node]) for node in nodes])
    weights = np.ones_like(weights) if weighting == "samples" else weights

    def mean(values, among=True):
        return np.average(values, weights=weights * among)

    def margins(model):
        return inputs @ model[:2] + model[2]

    def losses(margins):
        return np.logaddexp(0, margins) - labels * margins

    def robust(model):
        def gain(shift):
            return mean(losses(margins(model) + shift @ model[:2])) - ETA * shift @ shift

        return gain(_least(lambda shift: -gain(shift), 2))

    def pairwise(model):
        scores = expit(margins(model))
        pairs = np.outer(weights * labels, weights * (1 - labels))
        return np.average((1 - scores[:, None] + scores) ** 2, weights=pairs)

    def worst_site(model):
        """While y is inside the simplex, its best value adds the variance of the sites' losses."""
        own = np.array([mean(losses(margins(model)), sites == node) for node in nodes])
        return own.mean() + np.square(own - own.mean()).sum() / 4 / SITES_ETA

    def gap(rates):
        counted = labels if problem == "equal_opportunity" else 1
        return mean(rates, counted * (groups == 1)) - mean(rates, counted * (groups == 0))

    def priced(price):
        return _least(lambda w: mean(losses(margins(w))) + price * gap(expit(margins(w))), 3)

    def below_bound(z):
        return np.array([z[3] - mean(losses(margins(z)), groups == group) for group in (0, 1)])

    if problem == "group_dro":
        return _least(lambda z: z[3], 4, below_bound)[:3]
    if problem in ("fair", "equal_opportunity"):
        # At the price on the chances' gap that brings the decisions' to the slack.
        return priced(brentq(lambda price: gap(margins(priced(price)) > 0) - SLACK, 0, 2))
    return _least({"robust": robust, "auc": pairwise, "worst_site": worst_site}[problem], 3)


def _least(objective, size, at_least_zero=None):
    constraints = [{"type": "ineq", "fun": at_least_zero}] if at_least_zero else []
    options = {"ftol": 1e-13, "maxiter": 500}
    result = minimize(
        objective, np.zeros(size), method="SLSQP", constraints=constraints, options=options
    )
    assert result.success, result.message
    return result.x
