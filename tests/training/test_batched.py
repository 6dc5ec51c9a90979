"""All of a process's nodes under one vmap, against the same nodes taken in turn."""

import pytest
import torch
from commands import FIXTURES, TOY, assert_same_run, model, train
from torch.fx.experimental.proxy_tensor import make_fx

import dminimax as dm
from dminimax.training import batched, cuda_graph, trainer

NOISY = (*TOY, "problem._target_=toys.Noisy", "method.critic_steps=2", "accumulate=2")


@pytest.fixture(scope="module")
def in_turn(tmp_path_factory):
    folder = tmp_path_factory.mktemp("in-turn")
    train(folder, *NOISY, "batch_nodes=false", "device=cpu", "out=run").succeeded()
    return folder / "run"


def test_batch_norm_and_dropout_give_the_same_run_and_the_same_checkpoints(tmp_path, in_turn):
    train(tmp_path, *NOISY, "batch_nodes=true", "out=whole").succeeded()
    assert_same_run(tmp_path / "whole", in_turn, 1e-9)
    for steps, is_batched in ((4, False), (6, True), (8, False)):
        words = (f"steps={steps}", f"batch_nodes={is_batched}", "out=mixed", "resume=auto")
        train(tmp_path, *NOISY, *words).succeeded()
    ends = [
        torch.load(each / "model.pt", weights_only=True) for each in (tmp_path / "mixed", in_turn)
    ]
    torch.testing.assert_close(*ends, rtol=1e-9, atol=1e-9)


def test_batch_norm_runs_under_autocast(tmp_path):
    for is_batched in (True, False):
        words = (
            "dtype=float32",
            "autocast=true",
            f"batch_nodes={is_batched}",
            f"out=is-{is_batched}",
        )
        train(tmp_path, *NOISY, *words, "steps=1").succeeded()
    torch.testing.assert_close(
        model(tmp_path / "is-True"), model(tmp_path / "is-False"), rtol=0, atol=0.02
    )


@pytest.mark.parametrize(("name", "cause"), [("Counting", "buffer calls"), ("Mixing", "random")])
def test_what_would_silently_differ_is_refused(tmp_path, name, cause):
    assert cause in train(tmp_path, *TOY, f"problem._target_=toys.{name}").error()


def traced(work):
    """Like a CUDA graph, a trace repeats the operations on the same tensors, and no Python."""
    work()
    return make_fx(work)()


@pytest.mark.slow
def test_a_replayed_pass_gives_the_same_run(tmp_path, in_turn, monkeypatch):
    monkeypatch.syspath_prepend(FIXTURES)
    monkeypatch.setattr(cuda_graph, "capture", traced)
    monkeypatch.setattr(trainer, "host_problems", batched.BatchedProblems)
    keys = {"nodes": 4, "batch_size": 4, "dtype": "float64", "gradient_samples": 32, "steps": 8}
    keys |= {"log_every": 1, "eval_every": 4, "accumulate": 2, "out": tmp_path, "cuda_graph": True}
    method = dm.methods.dadast(0.05, 0.05, critic_steps=2)
    dm.train({"_target_": "toys.Noisy"}, {"_target_": "toys.blobs"}, method=method, **keys)
    assert_same_run(tmp_path, in_turn, 1e-9)


@pytest.mark.cuda(1)
def test_on_a_gpu_the_loop_the_vmap_and_the_cuda_graph_agree(tmp_path):
    for word in ("batch_nodes=false", "batch_nodes=true", "cuda_graph=true"):
        train(tmp_path, *NOISY, "device=cuda", word, f"out={word.replace('=', '-')}").succeeded()
    for name in ("batch_nodes-true", "cuda_graph-true"):
        assert_same_run(tmp_path / name, tmp_path / "batch_nodes-false", 1e-9)
