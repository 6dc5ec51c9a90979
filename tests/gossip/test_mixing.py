"""What crosses between real processes, and what happens when they disagree."""

from contextlib import ExitStack, closing
from functools import partial
from unittest import mock

import numpy as np
import pytest
import torch
import torch.distributed as dist
from methods import reference
from spawning import spawn
from torch import nn

import dminimax as dm
from dminimax.comm.transport import StagedTransfer, Transport

PROCS = 4
TALKING = [
    name
    for name in dir(dist.ProcessGroup)
    if name.lstrip("_").startswith(("all", "broadcast", "gather", "scatter", "reduce"))
    or name in ("barrier", "monitored_barrier", "send", "recv", "recv_anysource")
]


def calls_during(action):
    """Every call that reaches a process group, as (name, the peer if it has one)."""
    calls = []

    def spy(name, original, group, *arguments, **options):
        calls.append((name, arguments[1] if name in ("send", "recv") else None))
        return original(group, *arguments, **options)

    def patch(name, original):
        return mock.patch.object(
            dist.ProcessGroup, name, lambda *a, **k: spy(name, original, *a, **k)
        )

    with ExitStack() as patches:
        for name in TALKING:
            patches.enter_context(patch(name, getattr(dist.ProcessGroup, name)))
        action()
    return sorted(set(calls))


def traffic():
    calls = {}
    for graph in (dm.graphs.directed_ring, dm.graphs.one_peer):
        with closing(dm.Network(graph())) as network:
            x, y = (torch.ones(size, requires_grad=True) for size in (10, 3))
            optimizer = dm.Minimax(x, y, dm.methods.dadast_adam_gt(), network)
            calls[graph.__name__] = [calls_during(optimizer.step) for _ in range(3)]
            calls[f"{graph.__name__} bytes"] = optimizer.metrics()["bytes_sent"]
            calls["metrics"] = calls_during(optimizer.metrics)
    return calls


SIZES = [3, 2**20 + 1001, 50, 7]  # the second is cut in two, and the last two share a block
LARGE = {
    "one node each": ("dadast", 4, {}),
    "uneven": ("dadast_adam", 6, {}),
    "overlapped": ("dadast_gt", 4, {"overlap": True}),
    "int8": ("dadast", 6, {"wire": "int8"}),
}
RATES = {"lr_x": 0.5, "lr_y": 0.5}


def large_start():
    return {"x": np.linspace(1, 2, sum(SIZES)), "y": np.array([2.0, 3.0])}


def train_large(method, nodes, options):
    """Three steps on f_i = (i + 1)(‖x‖² − ‖y‖²)/2."""
    with closing(dm.Network(dm.graphs.one_peer(nodes), **options)) as network:
        x, y = (torch.from_numpy(values) for values in large_start().values())
        xs = [[part.clone().requires_grad_() for part in x.split(SIZES)] for _ in network.hosted]
        ys = [y.clone().requires_grad_() for _ in network.hosted]
        optimizer = dm.Minimax.for_nodes(xs, ys, getattr(dm.methods, method)(**RATES), network)
        for _ in range(3):
            for node, parts, y in zip(network.hosted, xs, ys, strict=True):
                y.grad = -(node + 1) * y.detach()
                for part in parts:
                    part.grad = (node + 1) * part.detach()
            optimizer.step()
    return torch.stack([torch.cat([*x, y]) for x, y in zip(xs, ys, strict=True)]).detach()


def train_staged():
    def staged(processes, device):
        return Transport(processes, StagedTransfer)

    with mock.patch("dminimax.comm.group.choose_transport", side_effect=staged) as chosen:
        rows = train_large(*LARGE["overlapped"])
    assert chosen.called
    return rows


def build(*, graph=dm.graphs.ring, wire="exact", method=dm.methods.dadast, x=None, project_y=None):
    with closing(dm.Network(graph(), wire=wire)) as network:
        y = torch.ones(1, requires_grad=True)
        dm.Minimax(x or nn.Linear(2, 2), y, method(), network, project_y=project_y)


DISAGREEMENTS = {
    "disagree on graph": lambda: build(graph=dm.graphs.directed_ring),
    "disagree on wire": lambda: build(wire="int8"),
    "disagree on method": lambda: build(method=dm.methods.dtiada),
    "disagree on alpha": lambda: build(method=partial(dm.methods.dadast, alpha=np.float64(0.7))),
    "disagree on lr_x": lambda: build(method=partial(dm.methods.dadast, lr_x=0.7)),
    "disagree on the shape of x's parameter 0": lambda: build(x=nn.Linear(3, 2)),
    "disagree on the dtype of x": lambda: build(x=nn.Linear(2, 2).double()),
    "disagree on project_y": lambda: build(project_y=dm.sets.Ball()),
    "x has no parameter": lambda: build(x=nn.ReLU()),
}


def refusals(rank):
    messages = {}
    for cause, differently in DISAGREEMENTS.items():
        with pytest.raises(dm.DminimaxError) as refusal:
            differently() if rank == 2 else build()
        messages[cause] = str(refusal.value)
    return messages


def statistics(rank):
    """Batch norm's running mean: at the start, inside `averaged`, and after it."""
    seen = {}
    for given in ("module", "parameters", "parameters, then the module"):
        model = nn.BatchNorm1d(1, momentum=1.0)
        model.running_mean.fill_(rank + 10)
        with closing(dm.Network(dm.graphs.ring())) as network:
            x = model if given == "module" else model.parameters()
            optimizer = dm.Minimax(x, None, dm.methods.dgda(), network)
            start = model.running_mean.item()
            model(torch.full((2, 1), float(rank)))
            with optimizer.averaged(*[model] * given.endswith("the module")):
                inside = model.running_mean.item()
        seen[given] = (start, inside, model.running_mean.item())
    return seen


def everything():
    results = {"traffic": traffic(), "staged": train_staged()}
    results |= {name: train_large(*case) for name, case in LARGE.items()}
    rank = dist.get_rank()
    return results | {"statistics": statistics(rank), "refusals": refusals(rank)}


@pytest.fixture(scope="module")
def ranks():
    return spawn(PROCS, everything)


def test_a_step_talks_only_along_the_edges_of_its_round(ranks):
    for rank, results in enumerate(ranks):
        calls = results["traffic"]
        for graph, offsets in (("directed_ring", [1, 1, 1]), ("one_peer", [1, 2, 1])):
            edges = [[("recv", (rank - o) % PROCS), ("send", (rank + o) % PROCS)] for o in offsets]
            assert calls[graph] == edges
            # Three steps, each with parameters, trackers and second moments of 13 float32 values.
            assert calls[f"{graph} bytes"] == 3 * 3 * 13 * 4
        assert ("allreduce", None) in calls["metrics"], "the spy should see a collective"


@pytest.mark.parametrize("name", [name for name in LARGE if name != "int8"])
def test_a_model_of_several_blocks_matches_the_reference(ranks, name):
    method, nodes, options = LARGE[name]
    scales, graph = np.arange(1, nodes + 1)[:, None], dm.graphs.one_peer(nodes)
    run = reference.Run(
        method,
        RATES,
        {player: np.tile(values, (nodes, 1)) for player, values in large_start().items()},
        lambda x, y, _: {"x": scales * x, "y": -scales * y},
        lambda k: graph.matrix(k).numpy(),
        lambda y, stepsizes: y,
        **options,
    )
    for _ in range(3):
        run.step()
    rows = torch.cat([results[name] for results in ranks]).numpy()
    assert np.abs(rows - np.hstack([*run.point().values()])).max() < 1e-10


def test_a_narrow_wire_of_several_blocks_ignores_the_placement(ranks):
    rows = torch.cat([results["int8"] for results in ranks])
    assert (rows - train_large(*LARGE["int8"])).abs().max() < 1e-9


def test_staging_through_host_memory_changes_nothing(ranks):
    for results in ranks:
        assert torch.equal(results["staged"], results["overlapped"])


@pytest.mark.parametrize("cause", DISAGREEMENTS)
def test_every_rank_gets_the_same_refusal(ranks, cause):
    (message,) = {results["refusals"][cause] for results in ranks}
    assert cause in message
    assert "rank 2" in message or "node 2" in message


def test_buffers_are_averaged_where_the_optimizer_can_see_them(ranks):
    for rank, results in enumerate(ranks):
        assert results["statistics"] == {
            "module": (10, 1.5, rank),
            "parameters": (rank + 10, rank, rank),
            "parameters, then the module": (rank + 10, 1.5, rank),
        }
