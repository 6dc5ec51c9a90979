"""`fair` against Fairlearn's definitions."""

import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import train
from fairlearn import metrics
from scipy.special import expit

import dminimax as dm

pytestmark = pytest.mark.usefixtures("in_tmp_path")
CONSTRAINTS = ["demographic_parity", "equalized_odds", "equal_opportunity"]


@pytest.fixture
def people(in_tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"sex": rng.choice(["f", "m"], 3000), "town": rng.choice([*"xxy"], 3000)})
    frame["a"] = rng.normal(size=3000) + 1.5 * (frame.sex == "m") + 0.7 * (frame.town == "y") - 1
    frame["b"] = rng.normal(size=3000)
    frame["label"] = 1 * (rng.random(3000) < expit(2 * frame.a + 2 * frame.b))
    frame.to_csv("t.csv", index=False)
    return frame


def differences(frame, run, groups):
    decisions = dm.predict(run, frame).prediction
    return {
        name: getattr(metrics, f"{name}_difference")(
            frame.label, decisions, sensitive_features=groups
        )
        for name in CONSTRAINTS
    }


@pytest.mark.parametrize(
    ("constraint", "group"),
    [*zip(CONSTRAINTS, itertools.repeat("sex")), (CONSTRAINTS[0], ["sex", "town"])],
)
def test_the_slack_bounds_the_gap_in_decisions(people, constraint, group):
    data = {"name": "table", "path": "t.csv", "test_path": "t.csv", "group": group}
    keys = {"partition": {"name": "by_column", "column": "sex"}, "gradient_samples": 0}
    problem = {"name": "fair", "constraint": constraint, "slack": 0.05}
    keys |= {"steps": 800, "batch_size": 128, "eval_every": 0}
    summary = dm.train(problem, data, out="run", **keys)
    found = differences(people, "run", people[group])
    assert {name: summary[f"{name}_difference"] for name in found} == pytest.approx(found)
    assert summary["training_gap"] == pytest.approx(found[constraint])
    best = (people.a + people.b > 0) * 1
    free = getattr(metrics, f"{constraint}_difference")(
        people.label, best, sensitive_features=people[group]
    )
    assert free > 0.12 and 0.02 < found[constraint] < 0.07
    assert summary["test_accuracy"] > 0.65


def test_the_best_model_is_one_that_keeps_the_constraint(people):
    """The most accurate models come early, before the multipliers have grown."""
    data = {"name": "table", "path": "t.csv", "group": "sex"}
    keys = {"steps": 300, "eval_every": 10, "gradient_samples": 0, "best": True, "nodes": 2}
    keys |= {"method": dm.methods.dgda(0.3, 0.2), "batch_size": 128}
    summary = dm.train({"name": "fair", "slack": 0.05}, data, out="run", **keys)
    log = pd.read_json("run/metrics.jsonl", lines=True).set_index("step").drop(0)
    assert log.training_gap[log.validation_accuracy.idxmax()] > 0.2
    assert summary["best_step"] == log[log.training_gap <= 0.06].validation_accuracy.idxmax()


def test_a_missed_constraint_is_said(people):
    data = {"name": "table", "path": "t.csv", "group": "sex"}
    with pytest.warns(UserWarning, match="misses its constraint: .* and slack is 0.02"):
        dm.train("fair", data, method=dm.methods.dgda(0.3, 1e-6), steps=20, out="run")


def test_a_sites_own_model_that_misses_it_is_noted_beside_that_site(people):
    data, method = {"name": "table", "path": "t.csv", "group": "sex"}, dm.methods.dgda(0.3, 1e-6)
    with pytest.warns(UserWarning, match="misses its constraint") as caught:
        dm.train("fair", data, method=method, steps=20, nodes=2, alone=True, out="run")
    assert sum("misses" in str(each.message) for each in caught) == 1
    assert Path("run/sites/table-0.json").read_text().count("misses the constraint") == 2


@pytest.mark.parametrize("problem", ["fair", "group_dro"])
def test_groups_that_leave_every_row_in_one_are_refused(people, problem):
    data = {"name": "table", "path": "t.csv", "group": "sex", "groups": {"w": "woman", "rest": "*"}}
    with pytest.raises(dm.DminimaxError, match="all training rows are in the group 'rest'"):
        dm.train(problem, data, out="run")


@pytest.mark.slow
def test_a_sweep_over_the_slack_ends_with_a_table_and_draws_the_trade_off(people):
    words = ["problem=fair", "data=table", "data.path=t.csv", "data.group=sex", "steps=2"]
    output = (
        train(".", "-m", *words, "problem.slack=0.01,0.2", "out=sweep", "report=true")
        .succeeded()
        .output
    )
    table = output.partition("The sweep's results:")[2].splitlines()[1:4]
    assert table[0].split() == [
        "runs",
        "test_accuracy",
        "demographic_parity_difference",
        "training_gap",
    ]
    assert [line.split()[0] for line in table[1:]] == ["slack=0.01", "slack=0.2"]
    assert Path("sweep/report/trade-off-demographic_parity_difference.png").exists()
