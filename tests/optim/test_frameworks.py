"""Minimax beside DDP and torch.distributed.checkpoint, and under other trainers."""

import os
import runpy
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from spawning import spawn
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict

import dminimax as dm

EXAMPLES = Path(__file__).parents[2] / "examples"


def build(network):
    model = nn.Linear(2, 2)
    inner = torch.optim.AdamW(model.parameters())
    return model, dm.Minimax.from_optimizers(inner, None, network)


def train(model, optimizer):
    for _ in range(3):
        optimizer.zero_grad()
        model(torch.full((2,), 1.0 + 5 * dist.get_rank())).sin().sum().backward()
        optimizer.step()
    return model.weight.detach().clone()


def on_two_ranks(folder):
    network = dm.Network(dm.graphs.from_matrix([[0.9, 0.1], [0.1, 0.9]]), wire="int8")
    first, from_dcp, from_full, wrapped = (build(network) for _ in range(4))
    train(*first)
    dcp.save({"optimizer": first[1]}, checkpoint_id=folder)
    dcp.load({"optimizer": from_dcp[1]}, checkpoint_id=folder)
    full = [first[1].full_state_dict()]
    dist.broadcast_object_list(full)
    from_full[1].load_state_dict(full[0])
    results = [train(*each) for each in (first, from_dcp, from_full)]
    with pytest.raises(dm.DminimaxError, match="get_state_dict and set_state_dict cannot"):
        get_state_dict(*wrapped)
    with pytest.raises(dm.DminimaxError, match="wrapped in DistributedDataParallel"):
        train(nn.parallel.DistributedDataParallel(wrapped[0]), wrapped[1])
    return results


def test_states_are_restored_on_every_rank_and_ddp_is_refused(tmp_path):
    ranks = spawn(2, on_two_ranks, tmp_path)
    assert not torch.equal(ranks[0][0], ranks[1][0])
    for unbroken, *resumed in ranks:
        assert all(torch.equal(each, unbroken) for each in resumed)


def run_example(name, out, epochs):
    dm.Network(dm.graphs.ring()).close()  # makes the group, as torchrun's variables would
    os.environ.update(LOCAL_WORLD_SIZE="2", TORCHELASTIC_RUN_ID="test", GROUP_RANK="0")
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="1")  # never used
    sys.argv = [name, str(out), str(epochs * (5 if name == "trainer" else 1))]
    names = runpy.run_path(str(EXAMPLES / f"under_{name}.py"))
    model = names["module"].model if name == "lightning" else names["model"]
    return next(model.parameters()).detach()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["lightning", "accelerate", "trainer"])
def test_a_recipe_saves_and_resumes_on_two_processes(tmp_path, name):
    pytest.importorskip(name.replace("trainer", "transformers"))
    unbroken, paused, resumed = (
        spawn(2, run_example, name, tmp_path / out, epochs, barrier=False)
        for out, epochs in (("unbroken", 2), ("run", 1), ("run", 2))
    )
    torch.testing.assert_close(resumed, unbroken, rtol=0, atol=0)
    assert not torch.equal(paused[0], resumed[0])
