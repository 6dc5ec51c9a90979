"""Ranks whose calls do not match are told so, long before the timeout."""

import time

import pytest
import torch
import torch.distributed as dist
from spawning import spawn

import dminimax as dm


def swapped(rank, first, second):
    for optimizer in (first, second)[:: 1 - 2 * rank]:
        optimizer.step()


def one_more_batch(rank, first, _):
    for _ in range(3 + rank):
        first.step()
    first.metrics()


def metrics_alone(rank, first, _):
    first.step()
    if rank == 0:
        first.metrics()
    first.step()


def loaded_alone(rank, first, _):
    state = first.state_dict()
    first.step()
    if rank == 0:
        first.load_state_dict(state)
    first.step()


def loaded_apart(rank, first, _):
    states = [first.state_dict(), first.step() or first.state_dict()]
    first.load_state_dict(states[rank])
    first.step()


def own_barrier(rank, first, _):
    for _ in range(3 + rank):
        first.step()
    dist.barrier()


def early_end(rank, first, _):
    for _ in range(3 + rank):
        first.step()


CAUSES = {
    swapped: ["step() of optimizer 1", "step() of optimizer 2"],
    one_more_batch: ["metrics()", "after step() of optimizer 1 × 3"],
    metrics_alone: ["metrics()", "step()"],
    loaded_alone: ["load_state_dict()"],
    loaded_apart: ["disagree on the step of the loaded state"],
    own_barrier: ["collective of your own"],
    early_end: ["has ended", "same number of steps"],
}


def attempt(name):
    network = dm.Network(dm.graphs.ring(), timeout=100_000)
    a, b = (torch.full((4,), value, requires_grad=True) for value in (1.0, 100.0))
    optimizers = [dm.Minimax(p, None, dm.methods.dgda(), network) for p in (a, b)]
    message = None
    try:
        globals()[name](network.rank, *optimizers)
    except dm.DminimaxError as error:
        message = str(error)
    except RuntimeError:  # the user's own barrier, which the other rank has left
        assert (name, network.rank) == ("own_barrier", 0)
    network.close()
    return message, a[0].item(), b[0].item()


@pytest.mark.parametrize("fault", CAUSES, ids=lambda fault: fault.__name__)
def test_the_true_cause_is_named(fault):
    ranks = spawn(2, attempt, fault.__name__, barrier=False)
    assert [rank[1:] for rank in ranks] == [(1, 100)] * 2
    for message, *_ in ranks[fault in (own_barrier, early_end) :]:
        assert all(part in message for part in CAUSES[fault]), message


def slow_rank():
    """The hub has a collective of its own behind it, and keeps the others waiting."""
    network = dm.Network(dm.graphs.star())
    optimizer = dm.Minimax(torch.ones(1, requires_grad=True), None, dm.methods.dgda(), network)
    for step in range(2):
        optimizer.step()
        dist.barrier()
        time.sleep(4.5 * (network.rank == step == 0))
    return optimizer.metrics()["gradient_calls"]


def test_a_rank_that_is_only_slow_is_waited_for():
    assert spawn(3, slow_rank) == [2, 2, 2]
