"""Constrained problems with known solutions, which a Euclidean projection would miss."""

import pytest
import torch
from torch import nn

import dminimax as dm
from dminimax.sets import Ball, Box, Simplex

COORDINATEWISE = {
    "dadam": dm.methods.dadam(0.02, 0.02),
    "dadast_adam": dm.methods.dadast_adam(0.02, 0.02),
    "dadagrad": dm.methods.dadagrad(0.3, 0.3, coordinatewise=True),
    "adamw": dm.methods.adamw(0.02, 0.02, weight_decay=0),
}
SLOPE = torch.tensor([12.0, 5.0])


def solve(x, y, method, loss, steps=300, **sets):
    optimizer = dm.Minimax(x, y, method, dm.Network(dm.graphs.ring()), **sets)
    for _ in range(steps):
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()


@pytest.mark.parametrize("name", COORDINATEWISE)
def test_a_linear_loss_leads_to_a_corner_of_a_simplex_and_along_the_slope_on_a_ball(name):
    x, y = nn.Parameter(torch.zeros(2)), nn.Parameter(torch.full((2,), 0.5))
    sets = {"project_x": Ball(1.0), "project_y": Simplex()}
    solve(x, y, COORDINATEWISE[name], lambda: (x + y) @ SLOPE, **sets)
    assert [*x.tolist(), *y.tolist()] == pytest.approx([-12 / 13, -5 / 13, 1, 0], abs=0.01)


def test_groups_with_unlike_rates_share_a_ball():
    first, second = nn.Parameter(torch.zeros(1)), nn.Parameter(torch.zeros(1))
    groups = [{"params": first, "lr": 0.01}, {"params": second, "lr": 0.1}]
    solve(groups, None, dm.methods.dgda(), lambda: 12 * first + 5 * second, project_x=Ball(1.0))
    assert (first.item(), second.item()) == pytest.approx((-12 / 13, -5 / 13), abs=1e-4)


def test_each_group_stays_in_its_own_set():
    x, boxed, weights, free = (nn.Parameter(torch.zeros(2)) for _ in range(4))
    groups = [{"params": boxed, "project": Box(0, 2)}, {"params": weights, "project": Simplex()}]
    groups.append({"params": free})
    solve(x, groups, dm.methods.dgda(), lambda: (boxed + weights + free) @ SLOPE, steps=10)
    assert torch.cat([boxed, weights, free]).tolist() == pytest.approx([2, 2, 1, 0, 12, 5])
    with pytest.raises(dm.DminimaxError, match="both project_y and a group's set"):
        solve(x, groups, dm.methods.dgda(), None, project_y=Ball())


def test_a_function_under_a_coordinatewise_rule_gets_a_warning():
    x = nn.Parameter(torch.ones(2))
    with pytest.warns(UserWarning, match="treats each coordinate alone"):
        solve(x, None, dm.methods.dadam(), x.sum, steps=1, project_x=torch.relu)
