"""Every problem with every method, at its default stepsizes.

Only the runs' lengths are not the defaults, and the GAN's number of nodes.
"""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from commands import rows
from scipy.special import expit
from sklearn.datasets import load_digits
from trained import tiny

import dminimax as dm
from dminimax.config.keys import CONF
from dminimax.problems import GAN

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("in_tmp_path")]

METHODS = sorted(path.stem for path in (CONF / "method").glob("*.yaml"))
every_method = pytest.mark.parametrize("method", METHODS)
QUIET = {"eval_every": 0, "log_every": 100_000, "gradient_samples": 0, "out": "run"}

CLASSIFIERS = {
    "robust": (100, "test_accuracy", 0.9),
    "adversarial": (40, "robust_accuracy", 0.45),
    "auc": (100, "auc", 0.92),
    "group_dro": (100, "worst_group_accuracy", 0.75),
}
# The steps, and the most that ‖∇f‖² may be as a share of its start.
GAMES = {
    "quadratic": (300, 0.2),
    "bilinear": (1000, 1e-5),
    "two_node": (1000, 0.01),
    "counterexample": (1000, 0.5),
    "synthetic": (300, 0.1),
}
CONSTANT = ("dgda", "dm_hsgd", "dposg", "gt_gda", "sgd")
LOCAL = {"dadagrad", "dadam", "dneada", "dneada_adam"}
LOCAL |= {"dtiada", "dtiada_adam", "dtiada_uncoupled"}
EXPECTED_TO_FAIL = {
    "bilinear": set(METHODS) - {"extragradient", "dposg", "auto"},
    "two_node": LOCAL,
    "counterexample": LOCAL,
    "synthetic": {"auto"},
}


def with_data(problem, data, method, steps, **keys):
    """extragradient's stepsizes on these problems are a tenth of the others'."""
    steps *= 3 if method == "extragradient" else 1
    return dm.train(problem, data, method=method, steps=steps, **QUIET, **keys)


def test_no_problem_is_left_out():
    covered = {*CLASSIFIERS, *GAMES, "fair", "gan", "language_model"}
    assert covered == {path.stem for path in (CONF / "problem").glob("*.yaml")}


@every_method
def test_a_language_model_learns(method):
    tiny.language_model("gpt2")
    Path("t.txt").write_text("fir grows tall a elm oak old a " * 60)
    problem = {"name": "language_model", "model": "./base"}
    data = {"name": "text", "path": "t.txt", "max_length": 16}
    with_data(problem, data, method, 20, nodes=1)
    (row,) = json.loads(Path("run/sites/table-0.json").read_text())["sites"]
    assert row["together"] < 0.9 * row["before"]


@every_method
@pytest.mark.parametrize("problem", CLASSIFIERS)
def test_a_classifier_learns(problem, method):
    steps, metric, floor = CLASSIFIERS[problem]
    assert with_data(problem, "digits", method, steps)[metric] >= floor


@pytest.mark.parametrize("method", ["dadast", "dadast_adam"])
def test_auc_recovers_from_a_first_step_that_flattens_every_score(method):
    digits = load_digits()
    images = torch.nn.functional.interpolate(torch.tensor(digits.images)[:, None] / 16, size=32)
    data = torch.utils.data.TensorDataset(images.float(), torch.tensor(digits.target))
    keys = {"links": "slow", "partition": "by_label", "problem.model": "mlp"}
    steps, metric, floor = CLASSIFIERS["auc"]
    assert with_data("auc", data, method, 2 * steps, **keys)[metric] >= floor


@every_method
@pytest.mark.parametrize("problem", GAMES)
def test_a_game_is_solved_or_warned_of(tmp_path, problem, method):
    if method in EXPECTED_TO_FAIL.get(problem, ()):
        with pytest.warns(UserWarning, match="it is expected to"):
            dm.train(problem, method=method, steps=1, **QUIET)
        return
    steps, ceiling = GAMES[problem]
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*it is expected to")
        dm.train(problem, method=method, steps=steps, **QUIET)
    first, last = (row["grad_norm_sq"] for row in rows(tmp_path / "run"))
    assert last <= ceiling * first


def test_auto_is_exact_on_a_directed_ring_where_plain_tracking_resonates(tmp_path):
    dm.train("quadratic", method="auto", graph="directed_ring", nodes=16, steps=3500, **QUIET)
    first, last = (row["grad_norm_sq"] for row in rows(tmp_path / "run"))
    assert last <= 1e-8 * first


@every_method
def test_fair_nears_its_constraint(method):
    """Without the constraint the gap is 0.2, and always giving one answer is right for 57%."""
    rng = np.random.default_rng(0)
    group = (np.arange(1000) < 300).astype(int)
    table = pd.DataFrame(rng.normal(size=(1000, 2)) + np.outer(group, [1.5, 0]), columns=["a", "b"])
    table["label"] = (rng.random(1000) < expit(3 * (table.a + table.b))).astype(int)
    table.assign(group=group).to_csv("t.csv", index=False)
    # On the rows that it constrains: a fifth of them would add a sampling error of 0.04.
    data = {"name": "table", "path": "t.csv", "test_path": "t.csv", "group": "group"}
    keys = {"lr_schedule": "cosine"} if method == "auto" else {}  # its last iterate swings
    summary = with_data("fair", data, method, 600, **keys)  # a small table's default steps
    assert summary["parity_gap"] <= 0.06 and summary["test_accuracy"] >= 0.7


@every_method
def test_the_gan_nears_the_images(method):
    """An untrained generator's samples are 3.0 from the nearest digit."""
    steps = {"auto": 450, **dict.fromkeys(CONSTANT, 750)}.get(method, 150)
    with_data({"name": "gan", "scores": "none"}, "digits", method, steps, nodes=2)
    gan = GAN(shape=(1, 8, 8), class_counts=[1])
    gan.x.load_state_dict(torch.load("run/model.pt", weights_only=True)["x"])
    digits = torch.tensor(load_digits().data).float() / 16
    assert torch.cdist(gan.samples().flatten(1), digits).min(1).values.mean() <= 2.3
