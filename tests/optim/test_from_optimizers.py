"""Gossip around torch's optimizers. With one node, it must change nothing."""

import copy
import io
from contextlib import closing
from functools import partial

import pytest
import torch
import torch.distributed.checkpoint as dcp
from commands import QUADRATIC, assert_same_run, train
from spawning import spawn
from torch import nn, optim

import dminimax as dm

OPTIMIZERS = {
    "SGD": partial(optim.SGD, momentum=0.9, nesterov=True, weight_decay=0.1),
    "AdamW": optim.AdamW,
    "fused AdamW": partial(optim.AdamW, fused=True),
    "AMSGrad": partial(optim.Adam, amsgrad=True),
    "RMSprop": partial(optim.RMSprop, momentum=0.5),
    "Adagrad": partial(optim.Adagrad, initial_accumulator_value=0.1),
    "NAdam": optim.NAdam,
    "Adamax": optim.Adamax,
}


def players():
    torch.manual_seed(0)
    x = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1)).double()
    return x, nn.Parameter(torch.full((3,), 0.1).double())


def loss(x, y, step, node=0):
    inputs = (node + 1) * torch.arange(step, step + 6.0).double().sin().view(2, 3)
    return x(inputs + y).square().mean() - y @ y


def groups(x):
    return [{"params": x[0].parameters(), "lr": 0.03}, {"params": x[2].parameters()}]


def flat(x, y):
    return torch.cat([p.detach().flatten() for p in (*x.parameters(), y)])


def run(x, y, optimizers, steps, node=0, schedulers=()):
    for step in steps:
        for optimizer in optimizers:
            optimizer.zero_grad()
        loss(x, y, step, node).backward()
        for each in (*optimizers, *schedulers):
            each.step()
    return flat(x, y)


def around(make, network=None, **options):
    x, y = players()
    inner = make(groups(x), lr=0.01), make([y], lr=0.02)
    network = network or dm.Network(dm.graphs.ring())
    return x, y, dm.Minimax.from_optimizers(*inner, network, **options), inner


@pytest.mark.parametrize("scheduled", ["outer", "inner"])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_one_node_is_the_plain_optimizer(name, scheduled):
    make, decay = OPTIMIZERS[name], partial(optim.lr_scheduler.ExponentialLR, gamma=0.8)
    x, y = players()
    plain = make(groups(x), lr=0.01), make([y], lr=0.02, maximize=True)
    expected = run(x, y, plain, range(6), schedulers=[*map(decay, plain)])
    x, y, optimizer, inner = around(make)
    schedulers = [*map(decay, [optimizer] if scheduled == "outer" else inner)]
    found = run(x, y, [optimizer], range(6), schedulers=schedulers)
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-14)


def by_hand(make, keys, every):
    """Two nodes that take their own steps, and then the mean."""
    nodes = [players() for _ in range(2)]
    own = [(make(groups(x), lr=0.01), make([y], lr=0.02, maximize=True)) for x, y in nodes]
    for step in range(4):
        shared = []
        for node, ((x, y), pair) in enumerate(zip(nodes, own, strict=True)):
            run(x, y, pair, [step], node)
            states = [state for each in pair for state in each.state.values()]
            moments = [s[key] for s in states for key in keys if (step + 1) % every == 0]
            shared.append([p.data for p in (*x.parameters(), y)] + moments)
        for ours, theirs in zip(*shared, strict=True):
            theirs.copy_(ours.add_(theirs).div_(2))
    return flat(*nodes[0])


MIXED = [
    ("AMSGrad", {}, ["exp_avg_sq", "max_exp_avg_sq"]),
    ("fused AdamW", {"track_every": 2}, ["exp_avg_sq"]),
    ("AdamW", {"gossip_moments": False}, []),
    ("RMSprop", {}, ["square_avg"]),
    ("Adagrad", {}, ["sum"]),
    ("SGD", {}, []),
]
WIRES = [{"wire": w, "overlap": o} for w in ("exact", "bfloat16", "int8") for o in (False, True)]


def on_two_nodes():
    results = {"mixed": [], "resumed": []}
    for name, options, _ in MIXED:
        with closing(dm.Network(dm.graphs.complete())) as network:
            x, y, optimizer, _ = around(OPTIMIZERS[name], network, **options)
            results["mixed"].append(run(x, y, [optimizer], range(4), network.rank))
    for options in WIRES:
        with closing(dm.Network(dm.graphs.complete(), **options)) as network:
            x, y, optimizer, _ = around(optim.AdamW, network)
            run(x, y, [optimizer], range(3), network.rank)
            torch.save(optimizer.state_dict(), saved := io.BytesIO())
            unbroken = run(x, y, [optimizer], range(3, 6), network.rank)
            x, y, optimizer, _ = around(optim.AdamW, network)
            optimizer.load_state_dict(torch.load(io.BytesIO(saved.getvalue()), weights_only=True))
            results["resumed"].append((unbroken, run(x, y, [optimizer], range(3, 6), network.rank)))
    return results


@pytest.fixture(scope="module")
def ranks():
    return spawn(2, on_two_nodes)


@pytest.mark.parametrize("case", MIXED, ids=lambda case: case[0])
def test_second_moments_are_mixed_after_the_step_and_nothing_else_is(ranks, case):
    name, options, keys = case
    expected = by_hand(OPTIMIZERS[name], keys, options.get("track_every", 1))
    torch.testing.assert_close(ranks[1]["mixed"][MIXED.index(case)], expected, rtol=0, atol=1e-13)


@pytest.mark.parametrize("options", WIRES, ids=str)
def test_a_resume_is_exact_on_every_wire(ranks, options):
    for rank in ranks:
        unbroken, resumed = rank["resumed"][WIRES.index(options)]
        assert torch.equal(resumed, unbroken)
        exact = rank["resumed"][options["overlap"]][0]
        torch.testing.assert_close(unbroken, exact, rtol=0, atol=0.02)


@pytest.mark.filterwarnings("ignore:torch.distributed is")
@pytest.mark.parametrize("own", [True, False], ids=["dadast_adam", "AdamW"])
def test_a_distributed_checkpoint_restores_a_fresh_optimizer(tmp_path, own):
    def build():
        if not own:
            return around(optim.AdamW)[:3]
        x, y = players()
        return x, y, dm.Minimax(x, y, dm.methods.dadast_adam(), dm.Network(dm.graphs.ring()))

    (*first, optimizer), (*second, fresh) = build(), build()
    run(*first, [optimizer], range(3))
    dcp.save({"optimizer": optimizer.state_dict()}, checkpoint_id=tmp_path)
    state = {"optimizer": fresh.state_dict()}
    dcp.load(state, checkpoint_id=tmp_path)
    fresh.load_state_dict(state["optimizer"])
    assert torch.equal(run(*second, [fresh], range(3)), run(*first, [optimizer], range(3)))


def test_an_optimizer_that_has_already_stepped_keeps_its_state():
    x, y = players()
    twin = copy.deepcopy(x)
    inner, plain = optim.AdamW(x.parameters()), optim.AdamW(twin.parameters())
    run(x, y, [inner], range(2))
    optimizer = dm.Minimax.from_optimizers(inner, None, dm.Network(dm.graphs.ring()))
    found = run(x, y, [optimizer], range(2, 4))
    torch.testing.assert_close(found, run(twin, y, [plain], range(4)), rtol=0, atol=1e-14)


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (partial(optim.SGD, maximize=True), {}, "has maximize=True"),
        (optim.SGD, {"track_every": 2}, "track_every has no effect"),
        (optim.SGD, {"weight_decay": 0.1}, "weight_decay is not an option of from_optimizers"),
        (optim.Adamax, {"project_y": dm.sets.Simplex()}, "cannot be a Simplex under Adamax"),
        (optim.Adamax, {"track_every": 2}, "track_every has no effect"),
    ],
)
def test_refusals(make, options, message):
    with pytest.raises(dm.DminimaxError, match=message):
        around(make, **options)


def test_the_command_takes_any_optimizer_by_its_name(tmp_path):
    words = (*QUADRATIC, "method.lr_x=0.01", "method.lr_y=0.02", "method.weight_decay=0.1")
    train(tmp_path, *words, "method=adamw", "out=preset").succeeded()
    named = (*words, "method._target_=torch.optim.AdamW")
    train(tmp_path, *named, "out=named", "batch_nodes=false").succeeded()
    assert_same_run(tmp_path / "named", tmp_path / "preset", 1e-12)
    assert "did you mean betas" in train(tmp_path, *named, "method.beta=0.5").error()
