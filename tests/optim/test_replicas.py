"""Several nodes in a process: their start, their mean, and their saved state."""

import copy
import io

import numpy as np
import pytest
import torch
from torch import nn

import dminimax as dm

NODES = 4


def model():
    layers = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3))
    layers[0].bias.requires_grad_(False)
    return layers


def for_nodes(xs, method=None, graph=dm.graphs.ring, **options):
    network = dm.Network(graph(NODES))
    return dm.Minimax.for_nodes(xs, None, method or dm.methods.dadast(), network, **options)


@pytest.fixture
def trained():
    torch.manual_seed(0)
    models = [model() for _ in range(NODES)]
    optimizer = for_nodes(models)
    sum(m(node + torch.randn(5, 2)).sin().sum() for node, m in enumerate(models)).backward()
    optimizer.step()
    return models, optimizer


def states(models):
    return [copy.deepcopy(m.state_dict()) for m in models]


def assert_equal(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def test_nodes_start_from_node_zero():
    models = [model() for _ in range(NODES)]
    models[0][1].running_mean.fill_(3)
    first = states(models)[0]
    for_nodes(models)
    assert_equal(states(models), [first] * NODES)


def test_averaged_holds_the_mean_of_parameters_and_statistics(trained):
    models, optimizer = trained
    own = states(models)
    assert not torch.equal(own[0]["1.running_mean"], own[1]["1.running_mean"])
    mean = {key: (sum(s[key] for s in own) / NODES).to(own[0][key].dtype) for key in own[0]}
    with optimizer.averaged():
        inside = states(models)
        torch.testing.assert_close(inside, [mean] * NODES)
        with optimizer.averaged():
            models[0](torch.randn(5, 2))  # in training mode, which moves the statistics
        assert_equal(states(models), inside)
        with pytest.raises(dm.DminimaxError, match=r"step\(\) cannot be called inside averaged"):
            optimizer.step()
    assert_equal(states(models), own)


def test_averaged_gives_way_after_an_exception(trained):
    models, optimizer = trained
    own = states(models)
    with pytest.raises(dm.DminimaxError, match=r"state_dict\(\) cannot"), optimizer.averaged():
        optimizer.state_dict()
    with pytest.raises(dm.DminimaxError, match="to for_nodes"), optimizer.averaged(models[0]):
        pass
    assert_equal(states(models), own)
    optimizer.step()
    assert optimizer.metrics()["gradient_calls"] == 2


@pytest.mark.parametrize("norm", [nn.utils.parametrizations.spectral_norm, nn.utils.spectral_norm])
def test_spectral_norm_holds_in_the_averaged_model(norm):
    layers = [norm(nn.Linear(6, 6, bias=False)).eval() for _ in range(NODES)]
    optimizer = for_nodes(layers)
    for vector in (*layers[1].buffers(), *layers[2].buffers()):
        vector.neg_()  # as good a singular pair as the others'
    with optimizer.averaged():
        assert torch.linalg.matrix_norm(layers[0](torch.eye(6)), 2).item() == pytest.approx(1, 0.02)


def test_state_dict_hooks_fire_and_may_replace_the_state(trained):
    optimizer, fired = trained[1], []
    optimizer.register_state_dict_pre_hook(lambda _: fired.append("saving"))
    optimizer.register_state_dict_post_hook(lambda _, state: {"wrapped": state})
    optimizer.register_load_state_dict_pre_hook(lambda _, state: state["wrapped"])
    optimizer.register_load_state_dict_post_hook(lambda _: fired.append("loaded"))
    state = optimizer.state_dict()
    optimizer.load_state_dict(state)
    assert (fired, list(state)) == (["saving", "loaded"], ["wrapped"])


def test_a_state_restores_the_model_and_the_rates(trained):
    models, optimizer = trained
    optimizer.param_groups[0]["lr"] = np.float64(0.25)
    saved, own = io.BytesIO(), states(models)
    torch.save(optimizer.state_dict(), saved)
    optimizer = for_nodes(models, dm.methods.dadast(alpha=np.float64(0.6)))
    optimizer.load_state_dict(torch.load(io.BytesIO(saved.getvalue()), weights_only=True))
    assert_equal(states(models), own)
    assert optimizer.param_groups[0]["lr"] == 0.25
    assert optimizer.state_dict()["nodes"][1]["accumulator_x"].dtype == torch.float64


@pytest.mark.parametrize(
    ("other", "difference"),
    [
        ({"method": dm.methods.dtiada()}, "method: it has dadast, not dtiada"),
        ({"method": dm.methods.dadast(alpha=0.7)}, "alpha: it has 0.6, not 0.7"),
        ({"graph": dm.graphs.star}, "graph: it has ring, not star"),
        ({"xs": [nn.Linear(2, 4) for _ in range(NODES)]}, "the shape of x's parameter 0"),
    ],
)
def test_a_state_of_another_run_is_refused(trained, other, difference):
    optimizer = for_nodes(**{"xs": [model() for _ in range(NODES)]} | other)
    with pytest.raises(dm.DminimaxError, match=f"differs in {difference}"):
        optimizer.load_state_dict(trained[1].state_dict())


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda state: state["nodes"].pop(2), "lacks node 2"),
        (lambda state: state["nodes"][3].pop("accumulator_x"), "node 3 lacks accumulator_x"),
        (lambda state: state.update(format=99), "format 99"),
        (dict.clear, "not a state_dict of Minimax"),
    ],
)
def test_an_incomplete_state_changes_nothing(trained, spoil, message):
    models, optimizer = trained
    state = optimizer.state_dict()
    optimizer.step()
    own = states(models)
    spoil(state)
    with pytest.raises(dm.DminimaxError, match=message):
        optimizer.load_state_dict(state)
    assert_equal(states(models), own)


@pytest.mark.parametrize(
    ("xs", "stacked", "message"),
    [
        ([model()] * NODES, False, "given to two nodes"),
        ([model()], False, "hosts 4 nodes, but 1 were given"),
        (model(), False, "takes a list"),
        ([nn.Linear(2, 1 + node) for node in range(NODES)], False, "hosted nodes differ"),
        (torch.ones(3, 2, requires_grad=True), True, "leading dimension of 4"),
    ],
)
def test_nodes_that_do_not_fit_are_refused(xs, stacked, message):
    with pytest.raises(dm.DminimaxError, match=message):
        for_nodes(xs, stacked=stacked)
