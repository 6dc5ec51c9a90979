"""Models whose parameters do not simply lie in the flat rows."""

import copy

import pytest
import torch
from torch import nn

import dminimax as dm
from dminimax.launch import workers
from dminimax.problem import in_eval_mode

METHODS = {
    "extragradient": dm.methods.extragradient(0.05),
    "dm_hsgd": dm.methods.dm_hsgd(0.05),
    "dposg": dm.methods.dposg(0.05),
    "adamw": dm.methods.adamw(0.05),
}


def repoint(models):
    """As `flatten_parameters` does on a GPU."""
    with torch.no_grad():
        for parameter in (each for model in models for each in model.parameters()):
            parameter.set_(parameter.detach().clone())


def trained(method, *, scale_first, repoints=False):
    """The scale has one value, so all that comes after it is out of alignment in the rows."""
    torch.manual_seed(0)
    first = nn.Sequential(nn.PReLU(), nn.Linear(4, 4)).double()
    models, inputs = (
        [first, copy.deepcopy(first), copy.deepcopy(first)],
        torch.randn(3, 5, 4).double(),
    )
    xs = [[*model] if scale_first else [*model][::-1] for model in models]
    optimizer = dm.Minimax.for_nodes(
        xs, None, METHODS[method], dm.Network(dm.graphs.directed_ring(3))
    )
    assert {each.data_ptr() % 16 for model in models for each in model.parameters()} == {0}

    def closure():
        repoint(models * repoints)
        optimizer.zero_grad()
        sum(
            model(own).sub(1).square().mean() for model, own in zip(models, inputs, strict=True)
        ).backward()

    for step in range(4):
        optimizer.step(closure)
        first[1].weight.data.clamp_(-0.3, 0.3)
        with optimizer.averaged():
            repoint(models * repoints)
            mean = first[1].bias.detach().clone()
        if step == 1:
            optimizer.load_state_dict(optimizer.state_dict())
    return [mean, *(each.detach() for model in models for each in model.parameters())]


@pytest.mark.parametrize("method", METHODS)
def test_neither_alignment_nor_a_forward_pass_that_moves_the_weights_changes_the_steps(method):
    expected = trained(method, scale_first=False)
    for options in ({"scale_first": True}, {"scale_first": False, "repoints": True}):
        torch.testing.assert_close(trained(method, **options), expected, rtol=0, atol=1e-14)


def test_an_rnn_is_evaluated_without_cudnn_which_would_refuse_an_attack():
    for model, uses_cudnn in ((nn.Sequential(nn.GRU(2, 2)), False), (nn.Linear(2, 2), True)):
        with in_eval_mode(model):
            assert torch.backends.cudnn.enabled == uses_cudnn
        assert torch.backends.cudnn.enabled


def test_workers_are_never_forked_on_a_host_with_a_gpu(monkeypatch):
    monkeypatch.setattr(workers, "_other_threads", set)
    monkeypatch.setattr(workers.sys, "platform", "linux")
    for gpus, method in ((0, "fork"), (2, "spawn")):
        monkeypatch.setattr(torch.cuda, "device_count", lambda gpus=gpus: gpus)
        assert workers._start_method() == method


class Twins(dm.Problem):
    """Both tensors are drawn from 0 to 1, and the second is out of alignment."""

    def __init__(self):
        super().__init__()
        self.x = nn.ParameterList([torch.zeros(1), torch.zeros(4)])

    def noise(self):
        return None

    def loss(self, _):
        return sum((each - 1).square().sum() for each in self.x)


def test_a_parameter_beside_the_rows_has_its_moving_average_saved(tmp_path):
    keys = {"steps": 3, "log_every": 1, "batch_nodes": False, "ema": 0.5}
    dm.train(Twins, method=dm.methods.dgda(0.25), out=tmp_path, **keys)
    first, second = torch.load(tmp_path / "model.pt", weights_only=True)["x"].values()
    assert 0.5 < first < 0.875 and second.tolist() == first.tolist() * 4
