"""Any optimizer finds the minimum of the mean over nodes that disagree, or is refused."""

import importlib
import io
from contextlib import closing

import pytest
import torch
from commands import QUADRATIC, train
from spawning import spawn
from torch import nn, optim

import dminimax as dm
from dminimax.methods.torch_optimizers import as_preset

WEIGHTS, TARGETS, LEAST = (1, 9, 2, 4), (0, 4, -1, 1), 38 / 16
TORCHS = {
    f"torch.optim.{name}": {}
    for name, kind in vars(optim).items()
    if isinstance(kind, type) and issubclass(kind, optim.Optimizer)
    if name not in ("Optimizer", "LBFGS")
}
OTHERS = {
    "schedulefree.AdamWScheduleFree": {},
    "timm.optim.Lion": {},
    "timm.optim.MADGRAD": {},
    "transformers.optimization.Adafactor": {"relative_step": False, "scale_parameter": False},
}
RATES = {"Adadelta": 20.0, "Adagrad": 1.0, "ASGD": 0.02, "SGD": 0.02}


class Signed(optim.SGD):
    """It is an SGD by its class, and no longer linear."""

    def step(self):
        for group in self.param_groups:
            for parameter in group["params"]:
                parameter.grad.sign_()
        super().step()


def kind_of(name):
    module, _, kind = name.rpartition(".")
    return getattr(importlib.import_module(module), kind)


def start():
    return nn.Parameter(torch.tensor([[1.0, 0.5], [-0.5, 2.0]], dtype=torch.float64))


def gradient(x, node):
    return WEIGHTS[node] * (x.detach() - TARGETS[node])


def settle(kind, options, **network):
    rate, steps = RATES.get(kind.__name__, 0.05), 1200
    xs, network = [start() for _ in WEIGHTS], dm.Network(dm.graphs.ring(4), **network)
    method = as_preset(kind)(lr=rate, weight_decay=0, **options)
    optimizer = dm.Minimax.for_nodes(xs, None, method, network)
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = rate * min(1, 2 * (1 - step / steps)) ** 2
        for node, x in enumerate(xs):
            x.grad = gradient(x, node)
        optimizer.step()
    with optimizer.averaged():
        torch.testing.assert_close(xs[0].data, torch.full_like(xs[0], LEAST), rtol=0, atol=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("name", TORCHS | OTHERS)
def test_each_optimizer_finds_the_minimum_of_the_mean(name):
    settle(kind_of(name), OTHERS.get(name, {}))


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [n for n in TORCHS if as_preset(kind_of(n))(lr=1).needs_mean_gradient]
)
def test_so_does_each_of_torchs_on_a_tracked_gradient(name):
    settle(kind_of(name), {}, gossip_rounds=2)


@pytest.mark.slow
def test_so_do_centered_rmsprop_and_a_strange_one_that_is_told_to_track():
    settle(optim.RMSprop, {"centered": True})
    settle(Signed, {"gradient_tracking": True}, gossip_rounds=2)


def made(name):
    kind, options = {"signed": (Signed, {}), "centered": (optim.RMSprop, {"centered": True})}.get(
        name
    ) or (kind_of(name), {})
    inner = kind([x := start()], lr=0.1, **options)
    getattr(inner, "train", lambda: None)()
    return x, inner


SUMMED = ["signed", "centered", "torch.optim.Adamax", "schedulefree.AdamWScheduleFree"]


def take(x, optimizer, gradient_at):
    for _ in range(3):
        x.grad = gradient_at(x)
        optimizer.step()


def six_steps_with_a_resume():
    ends = []
    with closing(dm.Network(dm.graphs.ring())) as network:
        for name in SUMMED:
            saved = io.BytesIO()
            for _ in range(2):
                x, inner = made(name)
                optimizer = dm.Minimax.from_optimizers(inner, None, network)
                if saved.tell():
                    saved.seek(0)
                    optimizer.load_state_dict(torch.load(saved, weights_only=True))
                take(x, optimizer, lambda x: gradient(x, network.rank))
                torch.save(optimizer.state_dict(), saved)
            ends.append(x.detach())
    return ends


def test_a_strange_optimizer_takes_the_steps_of_centralized_training_to_the_same_bits_everywhere():
    for name, (first, *others) in zip(
        SUMMED, zip(*spawn(4, six_steps_with_a_resume), strict=True), strict=True
    ):
        x, plain = made(name)
        for _ in range(2):
            take(x, plain, lambda x: sum(gradient(x, node) for node in range(4)) / 4)
        torch.testing.assert_close(first, x.detach(), rtol=0, atol=1e-12)
        assert all(torch.equal(first, each) for each in others)


def test_the_command_resumes_what_an_optimizer_keeps_beside_its_parameters(tmp_path):
    words = (*QUADRATIC, "method._target_=schedulefree.AdamWScheduleFree", "resume=auto")
    train(tmp_path, *words, "out=whole").succeeded()
    train(tmp_path, *words, "out=parts", "steps=3").succeeded()
    train(tmp_path, *words, "out=parts").succeeded()
    ends = [torch.load(tmp_path / run / "model.pt")["x"]["value"] for run in ("whole", "parts")]
    assert torch.equal(*ends)


def test_what_cannot_step_that_way_is_refused_with_the_way_out():
    with pytest.raises(dm.DminimaxError, match=r"wire has no effect.* gradient_tracking"):
        settle(Signed, {}, wire="int8")
    with pytest.raises(dm.DminimaxError, match="diverges under local_steps"):
        settle(optim.Rprop, {}, local_steps=4)
    with pytest.raises(dm.DminimaxError, match="LBFGS cannot take a plain step"):
        dm.Minimax.from_optimizers(optim.LBFGS([start()]), None, dm.Network(dm.graphs.ring()))


def follow_own_loss(procs_per_node):
    with closing(dm.Network(dm.graphs.ring(), procs_per_node=procs_per_node)) as network:
        optimizer = dm.Minimax.from_optimizers(optim.SGD([x := start()], 0.05), None, network)
        plateau = optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=2)
        with pytest.raises(dm.DminimaxError, match="differ in the learning rate of x"):
            for _ in range(100):
                x.grad = gradient(x, network.rank)
                optimizer.step()
                plateau.step(x.grad.square().sum())
        return optimizer.steps


@pytest.mark.parametrize("procs_per_node", [1, 2])
def test_learning_rates_that_drift_apart_are_refused_on_every_rank(procs_per_node):
    first, second = spawn(2, follow_own_loss, procs_per_node)
    assert first == second <= 16
