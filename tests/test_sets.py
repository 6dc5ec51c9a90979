"""Projections, against a general solver and against what defines a projection."""

import math

import numpy as np
import pytest
import torch
from scipy.optimize import minimize

import dminimax as dm
from dminimax.sets import Ball, Box, NonNegative, Simplex, project_rows

POINTS = np.random.default_rng(0).normal(size=(12, 5)) * np.logspace(-1, 0.7, 12)[:, None]
CONSTRAINTS = {
    Ball(1.5): {"constraints": {"type": "ineq", "fun": lambda y: 1.5**2 - y @ y}},
    Box(-0.2, 0.7): {"bounds": [(-0.2, 0.7)] * 5},
    Box(-math.inf, 0.1): {"bounds": [(None, 0.1)] * 5},
    NonNegative(): {"bounds": [(0, None)] * 5},
    Simplex(): {
        "bounds": [(0, None)] * 5,
        "constraints": {"type": "eq", "fun": lambda y: y.sum() - 1},
    },
}


def nearest(point, constraints, stepsizes=1.0):
    def distance(y):
        slope = (y - point) / stepsizes
        return slope @ (y - point) / 2, slope

    return minimize(distance, np.zeros(5), jac=True, method="SLSQP", tol=1e-13, **constraints).x


@pytest.mark.parametrize("convex_set", CONSTRAINTS, ids=repr)
def test_each_row_goes_to_the_nearest_member(convex_set):
    points = torch.tensor(POINTS)
    projected = convex_set(points)
    expected = [nearest(point, CONSTRAINTS[convex_set]) for point in POINTS]
    np.testing.assert_allclose(projected, expected, atol=1e-5)
    np.testing.assert_array_equal(points, POINTS)
    torch.testing.assert_close(convex_set(projected), projected)
    torch.testing.assert_close(convex_set(points[-1]), projected[-1])


@pytest.mark.parametrize("convex_set", CONSTRAINTS, ids=repr)
def test_with_stepsizes_it_is_the_nearest_in_their_metric(convex_set):
    stepsizes = np.random.default_rng(1).uniform(0.05, 1, size=POINTS.shape)
    rows = torch.tensor(POINTS)
    project_rows(convex_set, rows, 1e-7 * torch.tensor(stepsizes))
    pairs = zip(POINTS, stepsizes, strict=True)
    expected = [nearest(point, CONSTRAINTS[convex_set], s) for point, s in pairs]
    np.testing.assert_allclose(rows, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("point", "expected"),
    [([5.0], [1.0]), ([1e9, 1e9, 0], [0.5, 0.5, 0]), ([-3.0] * 4, [0.25] * 4)],
)
def test_simplex_with_ties_and_large_values(point, expected):
    assert Simplex()(torch.tensor(point)).tolist() == expected


def test_ball_leaves_the_origin():
    assert Ball()(torch.zeros(3)).tolist() == [0, 0, 0]


def test_a_function_sees_one_node_at_a_time():
    rows = torch.tensor([[3.0, 4.0], [0.0, 2.0]])
    project_rows(lambda y: y / y.norm(), rows)
    torch.testing.assert_close(rows, torch.tensor([[0.6, 0.8], [0.0, 1.0]]))


@pytest.mark.parametrize("function", [lambda y: None, torch.sum])
def test_a_function_must_return_a_vector(function):
    with pytest.raises(dm.DminimaxError, match=r"project_y must return a tensor of shape \(2,\)"):
        project_rows(function, torch.ones(1, 2))


@pytest.mark.parametrize(
    ("kind", "arguments", "option"),
    [
        (Ball, [0], "radius"),
        (Ball, ["1"], "radius"),
        (Box, [1, 0], "low"),
        (Box, [0, None], "high"),
    ],
)
def test_empty_or_malformed_sets_are_refused(kind, arguments, option):
    with pytest.raises(dm.DminimaxError, match=f"^{option}"):
        kind(*arguments)
