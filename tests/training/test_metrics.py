"""The numbers in a run folder, against independent computations and across placements."""

import json
import os
import re
import sys
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from commands import FIXTURES, QUADRATIC, TOY, assert_same_run, model, rows, train
from spawning import spawn
from torch.nn.functional import cross_entropy, linear

from dminimax.cli.main import main
from dminimax.comm.processes import Processes
from dminimax.problems import Quadratic

LINEAR = (*TOY, "problem._target_=toys.Linear")
SIZES = (5, 40, 12)


@pytest.mark.parametrize(
    ("words", "placements"),
    [
        (TOY, ["procs=3", "procs=4"]),
        ((*QUADRATIC, "problem.noise=0.1"), ["batch_nodes=false", "procs=3"]),
        (
            (*LINEAR, "partition=dirichlet", "weighting=samples"),
            ["batch_nodes=true", "problem._target_=toys.Pair"],
        ),
    ],
)
def test_placement_does_not_change_the_numbers(tmp_path, words, placements):
    train(tmp_path, *words, "out=alone").succeeded()
    for index, placement in enumerate(placements):
        train(tmp_path, *words, placement, f"out=run{index}").succeeded()
        assert_same_run(tmp_path / f"run{index}", tmp_path / "alone", 1e-9)


def test_measuring_does_not_change_the_run(tmp_path):
    for every in (0, 1):
        train(tmp_path, *TOY, f"eval_every={every}", f"out=run{every}").succeeded()
    torch.testing.assert_close(model(tmp_path / "run0"), model(tmp_path / "run1"), rtol=0, atol=0)


@pytest.mark.parametrize("weighting", ["equal", "samples"])
def test_local_shards_give_the_gradient_and_accuracy_of_all_the_data(tmp_path, weighting):
    generator = torch.Generator().manual_seed(0)
    shards = [(torch.randn(n, 3, generator=generator), torch.arange(n) % 3) for n in SIZES]
    for node, shard in enumerate(shards):
        torch.save(shard, tmp_path / f"shard-{node}.pt")
    words = ("data._target_=toys.saved", "data.path=shard-{node}.pt", "partition=local", "nodes=3")
    words += ("project_y=box", "project_y.low=-0.01", "project_y.high=1", "procs=2")
    words += ("gradient_samples=1000", f"weighting={weighting}", "data.classes=[0,1,2]")
    train(tmp_path, *LINEAR, *words, "out=run").succeeded()

    weight, bias, y = (value.requires_grad_() for value in model(tmp_path / "run").values())
    shares = [n / sum(SIZES) if weighting == "samples" else 1 / 3 for n in SIZES]
    objective = -y @ y / 10 + sum(
        share * cross_entropy(linear(inputs + y, weight, bias), labels)
        for share, (inputs, labels) in zip(shares, shards, strict=True)
    )
    objective.backward()
    x_part = weight.grad.square().sum() + bias.grad.square().sum()
    y_part = ((y + y.grad).clamp(-0.01, 1) - y).square().sum()
    inputs, labels = map(torch.cat, zip(*shards, strict=True))
    accuracy = (linear(inputs.double(), weight, bias).argmax(1) == labels).double().mean()
    last = rows(tmp_path / "run")[-1]
    assert 0 < y_part < y.grad.square().sum()  # the box binds
    assert last["grad_x_norm_sq"] == pytest.approx(x_part.item(), rel=1e-10)
    assert last["grad_norm_sq"] == pytest.approx((x_part + y_part).item(), rel=1e-10)
    assert last["test_accuracy"] == pytest.approx(accuracy.item())


def test_weighting_by_samples_makes_a_step_that_of_the_pooled_data(tmp_path):
    inputs, labels = torch.eye(3), torch.arange(3)
    for node, size in enumerate(SIZES):  # a node's samples are all alike, so any batch is exact
        shard = inputs[node].repeat(size, 1), labels[node].repeat(size)
        torch.save(shard, tmp_path / f"{node}.pt")
    words = ("data._target_=toys.saved", "data.path={node}.pt", "partition=local", "nodes=3")
    words += ("weighting=samples", "method=dgda", "out=run", "resume=auto")
    train(tmp_path, *LINEAR, *words, "steps=0").succeeded()
    weight, bias, _ = (value.requires_grad_() for value in model(tmp_path / "run").values())
    train(tmp_path, *LINEAR, *words, "steps=1").succeeded()
    losses = cross_entropy(linear(inputs.double(), weight, bias), labels, reduction="none")
    (losses @ torch.tensor(SIZES).double() / sum(SIZES)).backward()
    torch.testing.assert_close(model(tmp_path / "run")["x.weight"], weight - 0.05 * weight.grad)


def test_without_data_every_row_has_the_noiseless_gradient(tmp_path):
    train(tmp_path, *QUADRATIC, "problem.noise=1", "out=run").succeeded()
    x, y = (value.requires_grad_() for value in model(tmp_path / "run").values())
    for node in range(4):
        problem = Quadratic(node=node, nodes=4).double()
        (torch.func.functional_call(problem, {"x": x, "y": y}, (None,)) / 4).backward()
    norms = [row["grad_norm_sq"] for row in rows(tmp_path / "run")]
    assert norms[-1] == pytest.approx(torch.cat([x.grad, y.grad]).square().sum().item(), rel=1e-5)
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    assert rows(tmp_path / "run")[-1].items() <= summary.items()


def test_autocast_runs_the_loss_in_bfloat16_and_keeps_the_weights_in_float32(tmp_path):
    words = ("problem._target_=toys.NotesItsDtype", "dtype=float32", "autocast=true", "out=run")
    train(tmp_path, *TOY, *words).succeeded()
    assert (tmp_path / "dtype").read_text() == "torch.bfloat16"
    assert {value.dtype for value in model(tmp_path / "run").values()} == {torch.float32}
    assert rows(tmp_path / "run")[-1]["grad_norm_sq"] < rows(tmp_path / "run")[0]["grad_norm_sq"]


@pytest.mark.parametrize(
    ("words", "size", "expected"),
    [
        ("project_y=ball project_y.radius=0.01", torch.linalg.norm, 0.01),
        ("project_y=simplex", torch.sum, 1),
        ("project_y=non_negative", torch.min, 0),
        ("project_y._target_=toys.shrink project_y.factor=0.01", torch.max, 0.01),
    ],
)
def test_y_ends_on_the_edge_of_the_chosen_set(tmp_path, words, size, expected):
    train(tmp_path, *QUADRATIC, "graph=complete", *words.split(), "out=run").succeeded()
    assert size(model(tmp_path / "run")["y.value"]).item() == pytest.approx(expected)


def test_a_problems_own_set_can_be_changed_or_dropped(tmp_path):
    words = ("data._target_=toys.blobs", "problem.model=linear", "steps=3", "graph=complete")
    for name, change in (("small", "project_y.radius=0.01"), ("free", "project_y=none")):
        train(tmp_path, *words, "method.lr_y=10", change, f"out={name}").succeeded()
    assert model(tmp_path / "small")["y.value"].norm().item() == pytest.approx(0.01)
    assert model(tmp_path / "free")["y.value"].norm() > 1.1


@pytest.mark.parametrize(
    "words",
    [
        "graph=star",
        "method=dadast_adam_gt network.wire=int8 graph=one_peer network.gossip_rounds=2",
        "method=extragradient network.local_steps=2 network.wire=bfloat16",
        "method=dadast_adam method.critic_steps=3 method.track_every=3 network.overlap=true",
    ],
)
def test_a_dry_run_foretells_the_bytes(tmp_path, words):
    words = (*QUADRATIC, *words.split())
    output = train(tmp_path, *words, "dry_run=true").succeeded().output
    assert not list(tmp_path.iterdir())
    foretold = float(re.search(r"bytes sent a step: ([\d,.]+)", output)[1].replace(",", ""))
    train(tmp_path, *words, "out=run").succeeded()
    assert rows(tmp_path / "run")[-1]["bytes_sent"] / 6 == pytest.approx(foretold, abs=0.5)


def collectives_of_a_run(folder, *words):
    sys.path.append(str(FIXTURES))
    os.chdir(folder)
    sys.argv = ["dminimax", "train", *TOY, "eval_every=0", *words]
    names = [name for name in dir(dist) if name.startswith(("all_", "broadcast", "barrier"))]
    spies = {name: mock.Mock(wraps=getattr(dist, name)) for name in names}
    gathers = mock.patch.object(Processes, "gather", autospec=True, side_effect=Processes.gather)
    with mock.patch.multiple(dist, **spies), gathers as gather:
        assert main() == 0
    return sum(spy.call_count for spy in (gather, *spies.values()))


def test_a_log_row_costs_one_collective_and_a_checkpoint_three(tmp_path):
    plain, logged, saved = (
        spawn(2, collectives_of_a_run, tmp_path, f"log_every={log}", f"checkpoint_every={save}")[0]
        for log, save in ((8, 0), (1, 0), (8, 1))
    )
    assert (logged - plain, saved - plain) == (7 * 1, 7 * 3)
