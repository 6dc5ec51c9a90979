"""What must hold at every step, whatever the gradients, bad ones included."""

import math

import pytest
import torch
from methods.cases import GRAPHS, METHODS, NODES
from torch import nn

import dminimax as dm
from dminimax.errors import Diverged

pytestmark = pytest.mark.filterwarnings("ignore:a gradient was not finite")
WIRES = ["exact", "bfloat16", "int8"]


class Driven:
    """Nodes whose gradients the test chooses."""

    def __init__(self, method, graph="cycle", **network):
        self.x, self.y = (torch.ones(NODES, d).double().requires_grad_() for d in (300, 4))
        network = dm.Network(GRAPHS[graph](), **network)
        self.optimizer = dm.Minimax.for_nodes(self.x, self.y, method, network, stacked=True)
        self._random = torch.Generator().manual_seed(0)

    def draw(self):
        """Nodes differ a millionfold in scale."""
        scales = torch.logspace(-3, 3, NODES, dtype=torch.float64)[:, None]
        return [scales * torch.randn(p.shape, generator=self._random) for p in (self.x, self.y)]

    def step(self, gx, gy):
        def closure():
            self.x.grad, self.y.grad = gx.clone(), gy.clone()

        self.optimizer.step(closure)

    def state(self, name):
        return torch.stack([node[name] for node in self.optimizer.state_dict()["nodes"].values()])


@pytest.mark.parametrize("overlap", [False, True])
@pytest.mark.parametrize("wire", WIRES)
def test_gossip_keeps_every_mean(wire, overlap):
    method = dm.methods.dadast_gt(0.1, 0.1, init=0.5, coordinatewise=True)
    plain, tracked = (Driven(m, wire=wire, overlap=overlap) for m in (dm.methods.dgda(), method))
    x_mean, squares = 1.0, 0.5
    for _ in range(10):
        gx, gy = plain.draw()
        plain.step(gx, gy)
        tracked.step(gx, gy)
        x_mean -= 0.1 * gx.mean(0)
        squares += tracked.state("tracker_x").square().mean(0)
        exactly = {"rtol": 1e-12, "atol": 1e-10}
        torch.testing.assert_close(
            plain.state("outgoing_x" if overlap else "x").mean(0), x_mean, **exactly
        )
        torch.testing.assert_close(tracked.state("tracker_x").mean(0), gx.mean(0), **exactly)
        torch.testing.assert_close(tracked.state("tracker_y").mean(0), gy.mean(0), **exactly)
        torch.testing.assert_close(tracked.state("accumulator_x").mean(0), squares, **exactly)


@pytest.mark.parametrize("graph", ["star", "lossy"])
@pytest.mark.parametrize("wire", WIRES)
def test_accumulators_stay_non_negative(wire, graph):
    nodes = Driven(dm.methods.dadast_adam(), graph, wire=wire)
    for step in range(10):
        nodes.step(*(g * (step % 3 == 0) for g in nodes.draw()))
        assert nodes.state("accumulator_x").min() >= 0
    assert nodes.x.isfinite().all()


@pytest.mark.parametrize(
    "method",
    [
        dm.methods.dtiada(init=0),
        dm.methods.dadast(init=0),
        dm.methods.dadast(init=0, coordinatewise=True),
        dm.methods.dadagrad(init=0, coordinatewise=True),
        dm.methods.dadam(eps=0),
        dm.methods.dadast_adam(eps=0),
        dm.methods.auto(),
    ],
    ids=lambda method: method.name,
)
def test_a_zero_gradient_on_an_empty_accumulator_is_no_step(method):
    nodes = Driven(method)
    gx, gy = nodes.draw()
    for _ in range(2):
        nodes.step(0 * gx, 0 * gy)
    assert (nodes.x == 1).all() and (nodes.y == 1).all()
    for _ in range(2):
        nodes.step(gx, 0 * gy)
    assert nodes.x.isfinite().all() and (nodes.x != 1).any() and (nodes.y == 1).all()


@pytest.mark.parametrize("poison", [math.nan, math.inf])
@pytest.mark.parametrize("name", METHODS)
def test_a_bad_gradient_counts_as_zero(name, poison):
    poisoned, zeroed = (Driven(getattr(dm.methods, name)()) for _ in range(2))
    for step in range(3):
        gx, gy = zeroed.draw()
        if step == 1:
            gx[2], gy[2] = 0, 0
        zeroed.step(gx, gy)
        if step == 1:
            gx[2], gy[2] = 1, 1
            gx[2, 7] = gy[2, 0] = poison
        poisoned.step(gx, gy)
    assert torch.equal(poisoned.x, zeroed.x) and torch.equal(poisoned.y, zeroed.y)
    metrics = poisoned.optimizer.metrics()
    assert metrics["skipped_gradients"] == metrics["gradient_calls"] // 3 + (name == "dm_hsgd")


def test_only_a_lasting_fault_is_divergence():
    nodes = Driven(dm.methods.dadast())

    def run(steps, *, bad):
        for _ in range(steps):
            gx, gy = nodes.draw()
            gx[4] *= math.nan if bad else 1
            nodes.step(gx, gy)

    with pytest.warns(UserWarning, match="not finite at step 1;"):
        run(9, bad=True)
    run(1, bad=False)
    run(9, bad=True)
    assert nodes.optimizer.metrics()["skipped_gradients"] == 18
    run(1, bad=True)
    with pytest.raises(Diverged, match=r"at step 11: .* node 4 was"):
        nodes.optimizer.metrics()


def test_parameters_that_overflow_are_divergence():
    nodes = Driven(dm.methods.dgda(1e308, 0))
    nodes.step(*nodes.draw())
    with pytest.raises(Diverged, match="at step 1: the parameters are not finite"):
        nodes.optimizer.metrics()


def test_batch_norm_statistics_survive_a_bad_batch_after_a_resume():
    def make():
        model = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3))
        return model, dm.Minimax(model, None, dm.methods.dadast(), dm.Network(dm.graphs.ring()))

    def step(model, optimizer, batch):
        optimizer.zero_grad()
        model(batch).square().sum().backward()
        optimizer.step()

    (first, saved), (model, optimizer) = make(), make()
    step(first, saved, torch.arange(8.0).view(4, 2))
    optimizer.load_state_dict(saved.state_dict())
    step(model, optimizer, torch.full((4, 2), math.nan))
    assert torch.equal(model[1].running_mean, first[1].running_mean)
    assert torch.equal(model[1].running_var, first[1].running_var)
    assert optimizer.metrics()["skipped_gradients"] == 1


def test_stepsizes_and_their_inconsistency_are_reported():
    nodes = Driven(dm.methods.dtiada(2.0, 3.0, init=0))
    gx, gy = nodes.draw()
    nodes.step(gx, gy)
    u = gy.square().sum(1)
    v = torch.maximum(gx.square().sum(1), u)
    metrics = nodes.optimizer.metrics(per_node=True)
    assert metrics["per_node"]["stepsize_x"] == pytest.approx((2 * v**-0.6).tolist())
    assert metrics["stepsize_y"] == pytest.approx((3 * u**-0.4).mean().item())
    for name, m, e in (("zeta_v_sq", v, 0.6), ("zeta_u_sq", u, 0.4)):
        zeta = ((m**-e - m.mean() ** -e) ** 2 / m.mean() ** (-2 * e)).max()
        assert metrics[name] == pytest.approx(zeta.item())
    assert "per_node" not in nodes.optimizer.metrics()
