"""Built-in problems on tables, against the answers of a general solver."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from commands import dminimax, model
from scipy.optimize import brentq, minimize
from scipy.special import expit
from sklearn.datasets import load_diabetes
from sklearn.metrics import roc_auc_score

import dminimax as dm
from dminimax.problems import AUC

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def table(frame, **options):
    frame.to_csv("t.csv", index=False)
    return {"name": "table", "path": "t.csv", "test_path": "t.csv", **options}


def design(frame):
    return np.c_[(frame - frame.mean()) / frame.std(ddof=0), np.ones(len(frame))]


def test_group_dro_regression_reaches_the_least_worst_error(tmp_path):
    frame = load_diabetes(as_frame=True, scaled=False).frame
    data = table(frame, label="target", group="sex", task="regression")
    summary = dm.train({"name": "group_dro", "model": "linear"}, data, steps=600, out="run")
    X, t = design(frame.drop(columns=["sex", "target"])), frame.target.to_numpy() / 100

    def errors(w):
        return np.array([np.mean((X @ w - t)[frame.sex == sex] ** 2) for sex in (1, 2)])

    bound = {"type": "ineq", "fun": lambda z: z[-1] - errors(z[:-1])}
    least = 1e4 * minimize(lambda z: z[-1], np.ones(11), constraints=bound, tol=1e-12).fun
    assert least <= summary["worst_group_mse"] < 1.02 * least
    weights = model(tmp_path / "run")
    scaling = json.loads(Path("run/run.json").read_text())["data"]["facts"]["target_scaling"]
    w = scaling["scale"] * np.append(weights["x.1.weight"], weights["x.1.bias"])
    w[-1] += scaling["mean"]
    assert 1e4 * errors(w / 100).max() == pytest.approx(summary["worst_group_mse"], rel=1e-4)


def test_fair_reaches_the_least_loss_within_its_constraint(tmp_path):
    rng = np.random.default_rng(0)
    group = (np.arange(400) < 120).astype(int)
    inputs = pd.DataFrame(rng.normal(size=(400, 2)) + np.outer(group, [1.5, 0]), columns=["a", "b"])
    label = (rng.random(400) < expit(inputs.a + inputs.b)).astype(int)
    data = table(inputs.assign(label=label, group=group), group="group")
    keys = {"partition": {"name": "by_column", "column": "group"}, "weighting": "samples"}
    problem = {"name": "fair", "model": "linear", "slack": 0.03}
    summary = dm.train(problem, data, steps=600, batch_size=256, ema=0.99, out="run", **keys)
    X = design(inputs)

    def loss(w):
        return np.logaddexp(0, (1 - 2 * label) * (X @ w)).mean()

    def gap(rates):
        return rates[group == 1].mean() - rates[group == 0].mean()

    def priced(price):
        return minimize(lambda w: loss(w) + price * gap(expit(X @ w)), np.ones(3)).x

    best = priced(brentq(lambda price: gap(X @ priced(price) > 0) - 0.03, 0, 2, xtol=1e-3))
    weights = model(tmp_path / "run")
    found = np.diff(np.c_[weights["x.1.weight"], weights["x.1.bias"]], axis=0)[0]
    assert loss(priced(0)) < loss(best) - 0.03, "the constraint should bind"
    assert loss(found) == pytest.approx(loss(best), abs=0.005)
    assert summary["demographic_parity_difference"] == pytest.approx(0.03, abs=1.5 / 120)
    assert summary["demographic_parity_difference"] == pytest.approx(gap(X @ found > 0))


@pytest.mark.parametrize("weighting", ["equal", "samples"])
def test_auc_with_few_positives_and_one_class_a_node(weighting):
    labels = (np.arange(1000) % 20 == 0).astype(int)
    inputs = np.random.default_rng(0).normal(size=(1000, 5)) + 0.8 * labels[:, None]
    data = table(pd.DataFrame(inputs).add_prefix("x").assign(label=labels))
    keys = {"partition": {"name": "by_label", "classes_per_node": 1}, "weighting": weighting}
    summary = dm.train({"name": "auc", "model": "linear"}, data, steps=150, **keys)
    assert summary["auc"] > roc_auc_score(labels, inputs.sum(1)) - 0.02


@pytest.mark.parametrize("weighting", ["equal", "samples"])
@pytest.mark.parametrize("name", ["group_dro", "fair"])
def test_group_shares_are_those_of_the_objective(name, weighting):
    """With a site for each group, and equal weights, each group is a half whatever its size."""
    frame = pd.DataFrame({"a": range(40), "label": [0, 1] * 20, "group": [0] * 10 + [1] * 30})
    keys = {"partition": {"name": "by_column", "column": "group"}, "weighting": weighting}
    dm.train(name, table(frame, group="group"), steps=0, out="run", **keys)
    saved = torch.load(next(Path("run/checkpoints").rglob("*.pt")))["state"]["nodes"][0]
    expected = [2, 2] if weighting == "equal" else [4, 4 / 3]
    assert saved["problem"]["state"]["inverse_shares"].tolist() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("scale", "shift"), [(1, 0), (1e-5, 0), (10, 200), (1e-9, -300), (1e200, 0), (0, 1)]
)
def test_auc_is_that_of_the_ranks_at_any_scale(scale, shift):
    labels = torch.arange(20_000) % 2
    noise = torch.randn(20_000, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    logits = (noise + labels)[:, None] * scale + shift
    problem = AUC(shape=(1,), class_counts=[1, 1], model=torch.nn.Identity())
    found = problem.evaluate([(logits, labels)])["auc"]
    assert found == pytest.approx(roc_auc_score(labels, logits[:, 0]), abs=2e-5)


def test_evaluate_reads_new_rows_as_the_run_read_its_own(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"id": range(90), "age": rng.normal(50, 9, 90), "job": list("abc") * 30})
    frame["label"] = np.where((frame.age > 50) ^ (frame.job == "c"), "yes", "no")
    few = frame[frame.job != "a"][:20]
    few.to_csv("test.csv", index=False)
    data = table(frame, ignore="id") | {"test_path": "test.csv"}
    summary = dm.train("group_dro", data, steps=30, validation=0.2, out="run")

    def evaluate(*words):
        output = dminimax(tmp_path, "evaluate", "run", *words).succeeded().output
        return json.loads(output.splitlines()[-1])

    expected = {name: summary[name] for name in ("test_accuracy", "worst_group_accuracy")}
    assert evaluate() == expected
    assert evaluate("--split=validation")["test_accuracy"] == summary["validation_accuracy"]
    Path("t.csv").unlink()
    few[["label", "job", "age"]].assign(notes="x").to_csv("new.csv", sep=";", index=False)
    assert evaluate("data.path=new.csv") == expected
    few.assign(label="maybe").to_csv("new.csv", index=False)
    for words, message in (("data.path=new.csv", "class 'maybe'"), ("steps=3", "has no effect")):
        assert message in dminimax(tmp_path, "evaluate", "run", words).error()
