"""Parameter groups, clipping, unfreezing and a rule for each player, against torch's optimizers."""

import copy

import pytest
import torch
from torch import nn, optim

import dminimax as dm

# Each of ours with the torch optimizer that it equals on one node.
TWINS = {
    "dgda": (dm.methods.dgda, optim.SGD),
    "dadam": (dm.methods.dadam, optim.Adam),
    "sgd": (dm.methods.sgd, optim.SGD),
    "adamw": (lambda lr_x: dm.methods.adamw(lr_x, weight_decay=0), optim.AdamW),
}


def alone():
    return dm.Network(dm.graphs.ring())


@pytest.fixture
def models():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 2)).double()
    return model, copy.deepcopy(model)


def train(model, optimizer, before_step=lambda: None):
    for step in range(3):
        optimizer.zero_grad()
        model(torch.arange(step, step + 3.0).double()).square().sum().backward()
        before_step()
        optimizer.step()
    return model.state_dict()


def groups(model):
    first = {"params": list(model[0].parameters()), "lr": 0.03, "weight_decay": 0.5}
    return [first, {"params": list(model[2].parameters())}]


@pytest.mark.parametrize("name", TWINS)
def test_each_group_has_its_own_rate_and_decay(models, name):
    (model, twin), (ours, theirs) = models, TWINS[name]
    found = train(model, dm.Minimax(groups(model), None, ours(0.1), alone()))
    torch.testing.assert_close(found, train(twin, theirs(groups(twin), 0.1, weight_decay=0)))


def test_a_decay_set_later_acts_and_a_momentum_is_refused():
    x, y = (torch.ones(3, requires_grad=True) for _ in "xy")
    optimizer = dm.Minimax(x, y, dm.methods.dgda(0.1, 0.2), alone())
    for group in optimizer.param_groups:
        group["weight_decay"] = 0.5
    optimizer.step()
    assert (x[0].item(), y[0].item()) == pytest.approx((0.95, 0.9))
    optimizer.param_groups[0]["momentum"] = 0.9
    with pytest.raises(dm.DminimaxError, match="momentum in a group of x has no effect"):
        optimizer.step()


def test_clipping_a_list_of_modules(models):
    model, twin = models
    optimizer = dm.Minimax([model[0], model[2]], None, dm.methods.dgda(clip_norm=0.1), alone())

    def clip():
        nn.utils.clip_grad_norm_(twin.parameters(), 0.1)

    expected = train(twin, optim.SGD(twin.parameters(), 0.1), clip)
    torch.testing.assert_close(train(model, optimizer), expected, rtol=0, atol=1e-7)


@pytest.mark.parametrize("how", ["unfrozen", "added"])
@pytest.mark.parametrize("name", ["dgda", "adamw"])
def test_a_layer_that_joins_later_trains_and_is_saved(models, name, how):
    (model, twin), (ours, theirs) = models, TWINS[name]

    def build(each):
        each[0].requires_grad_(False)
        return list((each if how == "unfrozen" else each[2]).parameters())

    def join(each, optimizer):
        each[0].requires_grad_(True)
        if how == "added":
            optimizer.add_param_group({"params": list(each[0].parameters())})

    pairs = [
        (model, dm.Minimax(build(model), None, ours(0.1), alone())),
        (twin, theirs(build(twin), 0.1, weight_decay=0)),
    ]
    for each, optimizer in pairs:
        train(each, optimizer)
        join(each, optimizer)
        train(each, optimizer)
    fresh = copy.deepcopy(twin)
    resumed = dm.Minimax(build(fresh), None, ours(0.1), alone())
    join(fresh, resumed)
    resumed.load_state_dict(pairs[0][1].state_dict())
    expected = train(*pairs[1])
    torch.testing.assert_close([train(*pairs[0]), train(fresh, resumed)], [expected] * 2)


def test_unfreezing_keeps_the_trackers_on_the_mean_gradient():
    a, b = (torch.ones(3, 2, dtype=torch.float64, requires_grad=wanted) for wanted in (True, False))
    network = dm.Network(dm.graphs.one_peer(3), wire="int8", overlap=True)
    optimizer = dm.Minimax.for_nodes([a, b], None, dm.methods.dadast_gt(), network, stacked=True)
    for step in range(4):
        b.requires_grad_(step >= 2)
        optimizer.zero_grad()
        (torch.arange(3.0)[:, None] * a * b).sum().backward()
        optimizer.step()
    trackers = torch.stack([node["tracker_x"] for node in optimizer.state_dict()["nodes"].values()])
    torch.testing.assert_close(trackers.mean(0), torch.cat([a.grad, b.grad], 1).mean(0))
    assert (b < 1).any()


def test_each_player_follows_its_own_method():
    x, y, twin_x, twin_y = (torch.ones(2, dtype=torch.float64, requires_grad=True) for _ in "xyxy")
    method = dm.methods.per_player(x=dm.methods.dadam(0.1), y=dm.methods.dgda(lr_y=0.2))
    ours = [dm.Minimax(x, y, method, alone())]
    theirs = [optim.Adam([twin_x], 0.1), optim.SGD([twin_y], 0.2, maximize=True)]
    for a, b, optimizers in [(x, y, ours), (twin_x, twin_y, theirs)] * 4:
        a.grad = b.grad = None
        (a @ b + a[0] ** 2).backward()
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close((x, y), (twin_x, twin_y))
