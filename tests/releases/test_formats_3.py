"""Checkpoints and optimizer states of format 3 go on as they did.

frozen-3.tar.xz was written by release 2.0.0, and is never to be made again. Its runs have lost
their last checkpoint, so a resume repeats steps 4 to 6.
"""

import json
import shutil

import pytest
import torch
from commands import assert_same_run, train
from releases.archives import unpack
from sites import Sites

import dminimax as dm
from dminimax.comm.mesh.enrolment import saved_register
from dminimax.privacy.budget import Budget


@pytest.fixture
def frozen(tmp_path):
    return unpack("frozen-3.tar.xz", tmp_path)


@pytest.mark.parametrize("name", ["slow", "local", "int8"])
def test_a_run_resumes_with_messages_in_flight(frozen, name):
    run = shutil.copytree(frozen / name, frozen / "run")
    assert "after step 3" in train(frozen, "out=run", "resume=auto").succeeded().output
    assert_same_run(run, frozen / name, 1e-9)


def test_sites_resume(frozen):
    with Sites(frozen, 2) as sites:
        for node in range(2):
            shutil.copytree(frozen / f"site{node}", sites.out(node))
            (sites.out(node) / "summary.json").unlink()
        sites.start_all().finish()
        for node in range(2):
            assert "after step 3" in sites.log(node)
            assert_same_run(sites.out(node), frozen / f"site{node}", 1e-9, new=["training_gap"])


def test_the_spent_epsilon_is_read(frozen):
    """The run spent all of it on six steps, so none is left to repeat the last three."""
    saved = json.loads((frozen / "private/summary.json").read_text())["epsilon"]
    budget = Budget(frozen / "private/privacy", range(2), 30.0, 1e-5)
    assert budget.is_spent and budget.epsilon == pytest.approx(saved) and 29 < saved <= 30
    result = train(frozen, "out=private", "resume=auto")
    assert "is spent" in result.output


def test_the_register_of_keys_is_read(frozen):
    assert saved_register(frozen / "register.json") == (("aa" * 32, "bb" * 32, "cc" * 32), 2)


def scheduled():
    x = torch.ones(3, dtype=torch.float64, requires_grad=True)
    optimizer = dm.Minimax(x, None, dm.methods.dadast_adam(0.1), dm.Network(dm.graphs.ring(1)))
    optimizer.add_scheduler(torch.optim.lr_scheduler.MultiStepLR(optimizer, [2, 4]))

    def step():
        x.grad = x.detach() - torch.arange(3)
        optimizer.step()

    return optimizer, x, step


def test_a_state_dict_with_a_schedule_loads(frozen):
    saved = torch.load(frozen / "library.pt", weights_only=True)
    optimizer, x, step = scheduled()
    optimizer.load_state_dict(saved["state"])
    while optimizer.steps < 6:
        step()
    torch.testing.assert_close(x, saved["end"], rtol=0, atol=1e-12)
