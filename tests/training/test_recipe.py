"""Schedules, accumulation, validation, the best model, averaging and a given start."""

import json
import math
import shutil

import pytest
import torch
from commands import TOY, assert_same_run, dminimax, model, rows, train
from fixtures import toys
from torch import nn
from torch.utils.data import TensorDataset

import dminimax as dm
from dminimax.training.best import objective

pytestmark = pytest.mark.usefixtures("in_tmp_path")


class Slope(dm.Problem):
    """Under dgda, x falls by the stepsize in each step."""

    def __init__(self):
        super().__init__()
        self.x = nn.Parameter(torch.zeros(()))

    def loss(self, batch):
        return self.x

    def evaluate(self, batches):
        return {
            "distance": abs(self.x + 3),
            "odd": self.x,
            "brier_score": 1,
            "loss": abs(self.x + 2),
        }


def slide(out="run", **keys):
    keys = {"nodes": 2, "steps": 8, "log_every": 1, "dtype": "float64"} | keys
    return dm.train(Slope, **{"method": {"name": "dgda", "lr_x": 1.0}, "out": out} | keys)


@pytest.mark.parametrize(
    ("schedule", "after_warmup"),
    [
        ("constant", [1] * 6),
        ("linear", [1 - k / 6 for k in range(6)]),
        ("cosine", [math.cos(math.pi * k / 12) ** 2 for k in range(6)]),
    ],
)
def test_a_schedule_sets_each_step(tmp_path, schedule, after_warmup):
    slide(lr_schedule=schedule, warmup=2)
    path = torch.tensor([row["x_mean"] for row in rows(tmp_path / "run")])
    assert (-path.diff()).tolist() == pytest.approx([0.5, 1, *after_warmup], abs=1e-6)


def test_the_best_model_is_kept_and_patience_ends_the_run(tmp_path):
    summary = slide(best="distance", patience=2, eval_every=1)
    assert (summary["step"], summary["best_step"], summary["best_distance"]) == (5, 3, 0)
    assert torch.load("run/best.pt")["x"]["value"] == -3
    assert model(tmp_path / "run")["x.value"] == -5
    assert slide(best="distance", patience=2, eval_every=1, resume="auto") == summary
    assert slide("other", best="max:odd", eval_every=1)["best_step"] == 0
    assert slide("third", best="loss", eval_every=1)["best_step"] == 2  # its own, not training's


def test_the_moving_average_is_what_is_measured_and_saved(tmp_path):
    average = -1.0
    for step in range(2, 9):
        average = 0.75 * average - 0.25 * step
    assert slide(ema=0.75)["odd"] == pytest.approx(average)
    assert model(tmp_path / "run")["x.value"].item() == pytest.approx(average)


def test_a_resume_may_lower_the_stepsize_but_not_raise_it():
    slide(steps=4)
    with pytest.raises(dm.DminimaxError, match="may only be lowered"):
        slide(method={"name": "dgda", "lr_x": 2.0}, resume="auto")
    assert slide(method={"name": "dgda", "lr_x": 0.25}, resume="auto")["x_mean"] == -5


@pytest.mark.parametrize("batch_nodes", [False, True])
def test_accumulating_is_one_large_batch(tmp_path, batch_nodes):
    keys = {"nodes": 2, "steps": 3, "dtype": "float64", "method": "dm_hsgd"}
    dm.train(toys.Linear, toys.blobs, batch_size=12, out="large", **keys)
    keys["batch_nodes"] = batch_nodes
    dm.train(toys.Linear, toys.blobs, batch_size=4, accumulate=3, out="parts", **keys)
    assert_same_run(tmp_path / "parts", tmp_path / "large", 1e-12)


def test_validation_samples_are_held_out_and_decide():
    seen = {"training": set(), "scored": []}

    class Spy(Slope):
        def loss(self, batch):
            seen["training"] |= set(batch[0].flatten().tolist())
            return self.x

        def evaluate(self, batches):
            seen["scored"].append(
                {value for batch in batches for value in batch[0].flatten().tolist()}
            )
            return {"test_accuracy": -abs(self.x + len(seen["scored"][-1]) / 10)}

    data = TensorDataset(torch.arange(100.0)[:, None], torch.arange(100) % 2)
    keys = {"steps": 3, "eval_every": 1, "method": dm.methods.dgda(1.0)}
    summary = dm.train(Spy, data, validation=0.125, best="test_accuracy", **keys)
    test, validation = seen["scored"][:2]
    assert (len(seen["training"]), len(validation), len(test)) == (70, 10, 20)
    assert seen["training"] | validation | test == set(range(100))
    assert (summary["best_step"], summary["best_test_accuracy"]) == (1, -1)
    assert objective(None, summary) == summary["best_validation_accuracy"] == 0


@pytest.mark.parametrize("source", ["first", "x.pt", "x.safetensors"])
def test_a_run_starts_from_a_run_or_a_file(tmp_path, source):
    dm.train(toys.Linear, toys.blobs, steps=3, out="first")
    if source != "first":
        dminimax(tmp_path, "export", "first", "--out", source).succeeded()
    dm.train(toys.Linear, toys.blobs, steps=0, init_from=source, out="second")
    first, second = model(tmp_path / "first"), model(tmp_path / "second")
    torch.testing.assert_close(second["x.weight"], first["x.weight"])
    assert second["y.value"].any() == (source == "first")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"best": "distanse"}, "best cannot be 'distanse'; did you mean distance"),
        ({"best": "odd"}, "max:odd or min:odd"),
        ({"best": "brier_score"}, "which way is better"),
        ({"patience": 3}, "patience has no effect without best"),
        ({"validation": 0.1}, "validation has no effect"),
        ({"init_from": {"value": torch.ones(2)}}, r"init_from: .* shape \[2\] but .* shape \[\]"),
        ({"init_from": "absent.pt"}, "init_from: absent.pt cannot be read"),
        ({"lr_schedule": "cosin"}, "did you mean cosine"),
        ({"stepz": 3}, "did you mean steps"),
    ],
)
def test_bad_keys_are_named_before_the_first_step(tmp_path, keys, message):
    with pytest.raises(dm.DminimaxError, match=message):
        slide(**keys)
    assert not (tmp_path / "run").exists()


class Distilled(toys.Linear):
    """A frozen teacher follows the student, and a layer thaws at step 3."""

    def __init__(self):
        super().__init__()
        self.x = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3), nn.Linear(3, 3)).eval()
        self.x[1:].requires_grad_(False)
        self.backbone = nn.Linear(300, 300).requires_grad_(False)

    def loss(self, batch):
        assert self.x.training
        self.x[2].weight.data.lerp_(self.x[0].weight, 0.1)  # also when it is only measured
        return super().loss(batch)

    def after_step(self, step):
        self.x[2].bias.data.lerp_(self.x[0].bias, 0.1)
        if step == 3:
            self.x[1].requires_grad_(True)


@pytest.mark.parametrize("pause", [2, 4])
def test_a_resume_keeps_what_the_problem_did_to_frozen_parameters(tmp_path, pause):
    for out, steps in (("unbroken", 6), ("run", pause), ("run", 6)):
        dm.train(Distilled, toys.blobs, steps=steps, eval_every=0, out=out, resume="auto")
    torch.testing.assert_close(
        model(tmp_path / "run"), model(tmp_path / "unbroken"), rtol=0, atol=0
    )
    sizes = [path.stat().st_size for path in tmp_path.glob("run/checkpoints/*/*.pt")]
    assert 0 < max(sizes) < 300 * 300 * 4


@pytest.mark.slow
def test_a_run_with_every_key_that_is_killed_resumes_bit_for_bit(tmp_path):
    words = (*TOY, "problem._target_=toys.Hooked", "procs=2", "eval_every=1", "checkpoint_every=2")
    train(tmp_path, *TOY, "steps=2", "out=start").succeeded()
    words += ("lr_schedule=cosine", "warmup=2", "accumulate=2", "validation=0.2", "ema=0.8")
    words += ("best=test_accuracy", "patience=50", "init_from=start", "resume=auto")
    train(tmp_path, *words, "out=unbroken").succeeded()
    assert train(tmp_path, *words, "out=run", env={"MISHAP": "SIGKILL 3 11"}).code == 1
    shutil.rmtree(tmp_path / "start")
    assert "after step 4" in train(tmp_path, *words, "out=run").succeeded().output
    assert_same_run(tmp_path / "run", tmp_path / "unbroken")
    best, summaries = zip(
        *(
            (
                torch.load(f"{out}/best.pt"),
                json.loads((tmp_path / out / "summary.json").read_text()),
            )
            for out in ("run", "unbroken")
        ),
        strict=True,
    )
    torch.testing.assert_close(*best, rtol=0, atol=0)
    assert summaries[0] | {"seconds": 0} == summaries[1] | {"seconds": 0}


def test_the_best_model_keeps_parameters_that_thawed_or_moved_after_it(tmp_path):
    dm.train(Distilled, toys.blobs, steps=0, out="start")
    dm.train(Distilled, toys.blobs, steps=40, eval_every=0, best="min:test_accuracy", out="run")
    best, start = torch.load("run/best.pt"), torch.load("start/model.pt")
    torch.testing.assert_close(best, start, rtol=0, atol=0)


def test_init_from_matches_the_columns_by_name(tmp_path):
    for name, header in (("first", "a,b"), ("second", "b,a")):
        (tmp_path / name).write_text(f"{header},label\n" + "1,2,0\n2,1,1\n" * 9)
    dm.train("auc", {"name": "table", "path": "first"}, steps=0, out="start")
    dm.train("auc", {"name": "table", "path": "second"}, init_from="start", steps=0, out="run")
    assert rows(tmp_path / "run")[0]["auc"] == 1 - rows(tmp_path / "start")[0]["auc"] != 0.5


def test_an_instance_with_other_options_does_not_resume():
    problem = toys.Linear()
    problem.eta = 0
    dm.train(problem, toys.blobs, steps=1, out="run")
    problem.eta = 5
    with pytest.raises(dm.DminimaxError, match="eta was 0, and is now 5"):
        dm.train(problem, toys.blobs, steps=2, out="run", resume="auto")
