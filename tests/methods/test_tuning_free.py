"""`auto` learns under a learning rate below 1, and where each gradient touches few weights."""

import copy

import pytest
import torch
from torch import nn

import dminimax as dm


def share_of_loss_left(body_lr=1.0, warmup=1):
    torch.manual_seed(0)
    body, head, inputs = nn.Linear(10, 32), nn.Linear(32, 1), torch.randn(256, 10)
    targets = 2 * inputs[:, :1] + inputs[:, 1:2].abs()
    groups = [{"params": body, "lr": body_lr}, {"params": head}]
    optimizer = dm.Minimax(groups, None, dm.methods.auto(), dm.Network(dm.graphs.ring()))
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda k: min(1, (k + 1) / warmup))
    losses = []
    for _ in range(200):
        optimizer.zero_grad()
        loss = (head(body(inputs).relu()) - targets).square().mean()
        loss.backward()
        optimizer.step()
        scheduler.step()
        losses.append(loss.item())
    return losses[-1] / losses[0]


def test_a_slow_first_group_does_not_hold_back_the_others():
    assert share_of_loss_left(body_lr=0.1) < 0.05


def test_a_warm_up_does_not_use_up_the_long_early_steps():
    assert share_of_loss_left(warmup=400) < 0.05


@pytest.mark.parametrize("nodes", [1, 4])
def test_an_embedding_table_is_learnt_without_a_large_overshoot(nodes):
    """Steps in different rows add to the distance whether or not they are too long."""
    torch.manual_seed(0)
    wanted, table = torch.randn(2000, 8), nn.Embedding(2000, 8)
    tables = [copy.deepcopy(table) for _ in range(nodes)]
    network = dm.Network(dm.graphs.ring(nodes))
    optimizer = dm.Minimax.for_nodes(tables, None, dm.methods.auto(), network)
    errors = []
    for _ in range(600):
        optimizer.zero_grad()
        for table, rows in zip(tables, torch.randint(2000, (nodes, 32)), strict=True):
            (table(rows) - wanted[rows]).square().mean().backward()
        optimizer.step()
        errors.append((table.weight - wanted).square().mean().item())
    assert max(errors) < 25 * errors[0] and errors[-1] < 0.05 * errors[0]


PULLS = torch.tensor([[-3.0], [0.0], [1.0], [10.0]])


def pulled(optimizer, parameters, steps):
    """Each node draws all the weights to its own point. The points' mean is 2."""
    for _ in range(steps):
        optimizer.zero_grad()
        sum((each - PULLS).square().sum() for each in parameters).backward()
        optimizer.step()


def on_a_ring(parameters, method, **options):
    network = dm.Network(dm.graphs.ring(4), **options)
    return dm.Minimax.for_nodes(parameters, None, method, network, stacked=True)


@pytest.mark.parametrize("method", [dm.methods.auto(), dm.methods.gt_gda(0.05)], ids=["auto", "gt"])
def test_what_is_frozen_on_the_way_stays_where_it_is(method):
    parameters = [nn.Parameter(torch.zeros(4, 3)) for _ in range(2)]
    pulled(optimizer := on_a_ring(parameters, method), parameters, 200)
    before = parameters[1].requires_grad_(False).mean(0)
    pulled(optimizer, parameters, 200)
    torch.testing.assert_close(parameters[1].mean(0), before, rtol=0, atol=0.01)


def test_the_first_step_is_not_rounded_away_in_bfloat16():
    parameters = [nn.Parameter(torch.ones(4, 3, dtype=torch.bfloat16))]
    pulled(on_a_ring(parameters, dm.methods.auto()), parameters, 200)
    assert parameters[0].float().mean().item() == pytest.approx(2, abs=0.05)


@pytest.mark.parametrize("wire", ["int8", "bfloat16"])
def test_a_wires_rounding_does_not_shorten_the_steps(wire):
    """The start is far from zero, so that rounding moves a node more than its first steps do."""
    draw = torch.Generator().manual_seed(0)
    start, shift = torch.randn(2, 200, generator=draw)
    targets = start + shift + torch.randn(4, 200, generator=draw) / 10
    points = [start.clone().requires_grad_() for _ in targets]
    network = dm.Network(dm.graphs.ring(4), wire=wire)
    optimizer = dm.Minimax.for_nodes(points, None, dm.methods.auto(), network)
    for _ in range(60):
        for point, target in zip(points, targets, strict=True):
            point.grad = point.detach() - target
        optimizer.step()
    assert (torch.stack(points).mean(0) - targets.mean(0)).norm() < shift.norm() / 100
