"""The battery's cases on CUDA, against the same cases on the CPU."""

import os
from contextlib import contextmanager

import pytest
import torch
from methods.cases import CASES, METHODS, Game
from spawning import spawn
from torch import nn

import dminimax as dm


def play(case, device):
    """With a save and a load on the way, since a state goes through the CPU."""
    with Game(case, device=device) as game:
        game.play(1)
        game.optimizer.load_state_dict(game.optimizer.state_dict())
        with game.optimizer.averaged():
            pass
        game.play(case.steps - 1)
        return game.rows(), game.optimizer.metrics()


def play_all(gpus):
    device = torch.device("cuda", int(os.environ.get("RANK", 0)) % gpus)
    return [play(case, device) for case in CASES]


def check(ranks):
    for case, *results in zip(CASES, *ranks, strict=True):
        rows, metrics = play(case, "cpu")
        found = torch.cat([part for part, _ in results])
        # A narrow wire may round a difference in the last bit the other way.
        tolerance = 0.05 if "wire" in case.network else 1e-9
        assert (found - rows).abs().max() < tolerance, str(case)
        assert results[0][1]["bytes_sent"] == metrics["bytes_sent"], str(case)


@pytest.mark.cuda(devices=1)
def test_many_nodes_on_one_gpu():
    check([play_all(1)])


@pytest.mark.cuda(devices=1)
def test_processes_that_share_a_gpu():
    check(spawn(3, play_all, 1))


def play_all_over_nccl():
    """With one GPU, NCCL takes the ranks for two hosts, and joins them by sockets."""
    if (gpus := torch.cuda.device_count()) == 1:
        os.environ["NCCL_HOSTID"] = f"host-{os.environ['RANK']}"
    results = play_all(gpus)
    assert dm.Network(dm.graphs.ring()).processes.nccl is not None
    return results


@pytest.mark.cuda(devices=1)
def test_nccl_between_two_ranks():
    check(spawn(2, play_all_over_nccl))


@contextmanager
def host_may_not_wait():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


def set_up(name, wire, device):
    network = dm.Network(dm.graphs.one_peer(4), wire=wire)
    xs = [nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2)).to(device) for _ in network.hosted]
    ys = [torch.zeros(3, device=device, requires_grad=True) for _ in network.hosted]
    method = getattr(dm.methods, name)()
    optimizer = dm.Minimax.for_nodes(xs, ys, method, network, project_y=dm.sets.Simplex())

    def closure():
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                parameter.grad = torch.ones_like(parameter)

    return optimizer, closure


@pytest.mark.cuda(devices=1)
@pytest.mark.parametrize("wire", ["exact", "bfloat16", "int8"])
def test_a_step_never_waits_for_the_gpu(wire):
    for name in METHODS:
        optimizer, closure = set_up(name, wire, "cuda")
        for _ in range(2):  # the graph's cycle, whose weights go to the device once
            optimizer.step(closure)
        with host_may_not_wait():
            optimizer.step(closure)


@pytest.mark.parametrize(
    ("name", "wire"),
    [("dadast", "exact"), ("dadast_adam_gt", "int8"), ("dm_hsgd", "bfloat16"), ("auto", "exact")],
)
def test_a_step_reads_no_value_and_mixes_no_devices(name, wire):
    """Meta tensors raise at either, so this much of the above needs no GPU."""
    optimizer, closure = set_up(name, wire, "meta")
    for _ in range(2):
        optimizer.step(closure)
    with pytest.raises((RuntimeError, NotImplementedError), match="meta"):
        optimizer.metrics()  # which does read
