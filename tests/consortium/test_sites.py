"""Sites with files of their own: the worst of them, their names for things, and what they gain."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from commands import dminimax, model, train
from scipy.optimize import minimize
from scipy.special import expit
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

import dminimax as dm
from dminimax.problems import GroupDRO
from dminimax.training.gains import RowScores, gain

pytestmark = pytest.mark.usefixtures("in_tmp_path")
QUICK = {"gradient_samples": 0, "eval_every": 0, "partition": "local", "out": "run"}


def site(name, size, rule, seed=0):
    rng = np.random.default_rng([seed, size])
    frame = pd.DataFrame(rng.normal(size=(size, 2)).round(3), columns=["a", "b"])
    frame["label"] = 1 * (rng.random(size) < expit(frame @ rule))
    frame["ward"] = rng.choice(["east", "west"], size)
    frame.to_csv(name, index=False)
    return frame


def table(count, **options):
    paths = [f"{node}.csv" for node in range(count)]
    return {"name": "table", "path": paths, "test_path": paths, "ignore": "ward"} | options


def margin(run="run"):
    weights = model(Path(run))
    return np.diff(np.c_[weights["x.1.weight"], weights["x.1.bias"]], axis=0)[0]


def design(frame, frames):
    pooled = pd.concat(frames)[["a", "b"]]
    return np.c_[(frame[["a", "b"]] - pooled.mean()) / pooled.std(ddof=0), np.ones(len(frame))]


def loss(frame, frames, w):
    return np.logaddexp(0, (1 - 2 * frame.label) * (design(frame, frames) @ w)).mean()


@pytest.mark.parametrize("keys", [{}, {"links": "slow"}], ids=["gossip", "slow links"])
def test_groups_of_nodes_reach_the_least_worst_loss(keys):
    frames = [
        site(f"{n}.csv", *own) for n, own in enumerate([(90, [3, 0]), (60, [3, 1]), (30, [0, 3])])
    ]
    problem = {"name": "group_dro", "groups": "nodes", "model": "linear"}
    keys = QUICK | keys | {"steps": 600, "batch_size": 180, "lr_schedule": "linear"}
    summary = dm.train(problem, table(3), **keys)
    bounds = {"type": "ineq", "fun": lambda z: [z[3] - loss(f, frames, z[:3]) for f in frames]}
    least = minimize(lambda z: z[3], np.ones(4), constraints=bounds).fun
    plain = minimize(lambda w: sum(loss(f, frames, w) for f in frames), np.ones(3)).x
    assert max(loss(f, frames, plain) for f in frames) > least + 0.02
    assert max(loss(f, frames, margin()) for f in frames) == pytest.approx(least, abs=0.003)
    right = [np.mean((design(f, frames) @ margin() > 0) == f.label) for f in frames]
    assert summary["worst_group_accuracy"] == pytest.approx(min(right))
    assert dm.predict("run", frames[0]).prediction.eq(frames[0].label).mean() == right[0]


def test_y_keeps_no_weight_for_a_site_that_has_left():
    facts = {"shape": [2], "class_counts": [4, 4], "group_counts": [4, 4, 0]}
    problem = GroupDRO(**facts, groups="nodes", eta=100, model="linear")
    batch = torch.zeros(4, 2), torch.tensor([0, 1, 0, 1]), torch.tensor([0, 0, 1, 1])
    for _ in range(30):
        (slope,) = torch.autograd.grad(problem(batch), problem.y)
        problem.y.data = problem.project_y((problem.y + slope / 400).detach())
    assert problem.y.tolist() == pytest.approx([0.5, 0.5, 0], abs=1e-5)


def test_l2_is_scikit_learns_penalty():
    frame = site("0.csv", 40, [3, 1])
    problem = {"name": "adversarial", "radius": 0, "attack_steps": 0, "model": "linear", "l2": 8}
    dm.train(
        problem, table(1), steps=200, batch_size=40, method="dgda", **QUICK | {"method.lr_x": 0.5}
    )
    # The two classes' rows are opposite, so the margin's penalty is half as strong.
    oracle = LogisticRegression(C=2 / 8, fit_intercept=False).fit(
        design(frame, [frame]), frame.label
    )
    assert margin() == pytest.approx(oracle.coef_[0], abs=1e-3)


def test_a_tables_defaults_follow_its_size_and_travel_with_the_model():
    def chosen(size, out, **keys):
        site("0.csv", size, [1, 1])
        dm.train("auc", table(1), **QUICK | {"steps": 0, "out": out} | keys)
        return model(Path(out))["x.1.weight"].shape[0]

    assert [chosen(100, "small"), chosen(3000, "large")] == [32, 128]
    assert chosen(3000, "warm", init_from="small") == 32
    assert chosen(100, "own", **{"problem.width": 7}) == 7


def test_a_site_maps_its_names_to_the_shared_ones():
    first, second = site("0.csv", 60, [3, 0]), site("1.csv", 50, [3, 0])
    dm.train("auc", table(2, classes={"well": 0, "ill": 1}), steps=5, **QUICK)
    second["label"] = np.where(second.label, np.arange(50) % 3 + 1, 0)
    second.rename(columns={"a": "Alter", "label": "Stufe"}).to_csv("1.csv", index=False)
    words = ["problem=auc", "data=table", "data.path=[0.csv,1.csv]", "data.test_path=[0.csv,1.csv]"]
    words += [
        "partition=local",
        "data.ignore=ward",
        "steps=5",
        "data.columns={a:Alter,label:Stufe}",
    ]
    train(".", *words, "data.classes={well:0,ill:*}", "out=mapped").succeeded()
    torch.testing.assert_close(model(Path("mapped")), model(Path("run")))
    assert dm.predict("mapped", "1.csv").equals(dm.predict("mapped", second))
    assert dm.predict("mapped", first).prediction.isin(["well", "ill"]).all()
    assert "every row" in train(".", *words, "data.classes={well:7,ill:*}", "out=other").error()
    assert "lines 2, 3" in train(".", *words, "data.classes={well:7,ill:8}", "out=other").error()


@pytest.mark.parametrize(
    ("change", "note"),
    [
        (lambda a: 0 * a, "is 0 throughout"),
        (lambda a: np.nan * a, "is empty here"),
        (lambda a: 2.2 * a, "same unit"),
        (lambda a: a + 5, None),
    ],
)
def test_a_column_that_is_unlike_the_others_is_named(caplog, change, note):
    for node in range(3):
        frame = site(f"{node}.csv", 50 + node, [1, 1])
        weights = 70 + 10 * frame.a
        frame.assign(a=change(weights) if node == 1 else weights).to_csv(f"{node}.csv", index=False)
    dm.train("auc", table(3), steps=0, **QUICK)
    named = [line for line in caplog.messages if "the column" in line]
    assert [line.startswith("1.csv: the column a") and note in line for line in named] == [
        True
    ] * bool(note)


def test_the_table_of_gains_is_that_of_separate_runs():
    rules = [[4, 0], [4, 0], [-4, 0]]
    frames = [site(f"{n}.csv", size, rules[n]) for n, size in enumerate([300, 280, 200])]
    words = ["problem=group_dro", "problem.model=linear", "data=table", "data.group=ward"]
    words += ["data.path=[0.csv,1.csv,2.csv]", "data.test_path=[0.csv,1.csv,2.csv]", "steps=60"]
    words += ["partition=local", "alone=true", "fine_tune=150", "procs=2", "out=run"]
    output = train(".", *words).succeeded().output
    found = json.loads(Path("run/sites/table-0.json").read_text())
    for node, (row, frame) in enumerate(zip(found["sites"], frames, strict=False)):
        for name, keys in (("together", {}), ("local", {"model": "local", "node": node})):
            assert row[name] == dm.predict("run", frame, **keys).prediction.eq(frame.label).mean()
        alone = LogisticRegression().fit(frame[["a", "b"]], frame.label)
        assert row["alone"] == pytest.approx(alone.score(frame[["a", "b"]], frame.label), abs=0.04)
    odd, east = found["sites"][2], pd.concat(frames).query("ward == 'east'").reset_index()
    assert odd["gain"][1] < 0 and odd["local"] > 0.8 and "lost" in output
    assert (
        found["groups"][0]["together"] == dm.predict("run", east).prediction.eq(east.label).mean()
    )
    assert "add node=" in dminimax(".", "predict", "run", "0.csv", "--model", "local").error()
    own = ("run", "--model", "local", "node=2")
    scored = json.loads(dminimax(".", "evaluate", *own).succeeded().output.splitlines()[-1])
    assert scored["test_accuracy"] == pytest.approx(odd["local"])
    dminimax(".", "export", *own, "--out", "own.pt").succeeded()
    assert torch.load("own.pt")["1.weight"].equal(
        torch.load("run/sites/node-2.pt")["x"]["1.weight"]
    )
    train(".", "out=run", "resume=auto", "steps=61", "alone=false", "fine_tune=null").succeeded()
    assert not list(Path("run/sites").iterdir())


def test_the_auc_of_all_sites_does_not_count_their_shares_of_positives():
    rng, sides = np.random.default_rng(0), np.r_[np.arange(50) < 5, np.arange(50) < 40]
    scores = sides + rng.normal(size=100)
    together = RowScores("auc", np.c_[scores, scores, sides], [50])
    alone = RowScores("auc", np.c_[scores + np.repeat([-2, 2], 50), scores, sides], [50])
    each = [metrics.roc_auc_score(sides[at], scores[at]) for at in (slice(50), slice(50, 100))]
    assert alone.total() == together.total() == pytest.approx(np.average(each, weights=[5, 40]))
    assert gain(together, alone) == (0, 0)


def test_no_site_is_judged_on_rows_that_are_not_known_to_be_its_own():
    site("0.csv", 60, [3, 0]), site("1.csv", 50, [0, 3])
    problem = {"name": "group_dro", "groups": "nodes"}
    for chosen, keys in ((problem, {}), ("auc", {"alone": True})):
        with pytest.raises(dm.DminimaxError, match="whose a row is"):
            dm.train(chosen, table(2, test_path="0.csv"), steps=1, **QUICK | keys)
    dm.train(problem, table(2), steps=1, **QUICK)
    output = dminimax(".", "evaluate", "run", "data.path=0.csv").succeeded().output
    assert [*json.loads(output.splitlines()[-1])] == ["test_accuracy"]


def test_a_site_keeps_the_shared_model_where_fine_tuning_does_not_help():
    site("0.csv", 400, [2, 1]), site("1.csv", 60, [2, 1])
    dm.train("auc", table(2), steps=150, fine_tune=50, **QUICK)
    assert dm.predict("run", "1.csv", model="local", node=1).equals(dm.predict("run", "1.csv"))


def test_a_site_with_one_class_is_told_why_it_has_no_model_of_its_own():
    (
        site("0.csv", 200, [2, 1]),
        site("1.csv", 60, [2, 1]).assign(label=1).to_csv("1.csv", index=False),
    )
    dm.train("auc", table(2), steps=5, alone=True, fine_tune=5, **QUICK)
    first, second, _ = json.loads(Path("run/sites/table-0.json").read_text())["sites"]
    assert "alone" in first and "alone" not in second
    assert [note.endswith("rows are all positive") for note in second["notes"]] == [True, True]


def test_with_one_file_a_site_is_tested_on_its_own_rows():
    frames = [site("t.csv", 200, rule, seed) for seed, rule in enumerate([[9, 0], [-9, 0]])]
    pd.concat(frames, keys=["oslo", "rome"], names=["city"]).reset_index(0).to_csv(
        "t.csv", index=False
    )
    keys = QUICK | {"partition": {"name": "by_column", "column": "city"}, "steps": 50}
    dm.train("auc", {"name": "table", "path": "t.csv"}, alone=True, **keys)
    rows = json.loads(Path("run/sites/table-0.json").read_text())["sites"]
    assert [(row["name"], row["alone"] > 0.9) for row in rows[:2]] == [
        ("oslo", True),
        ("rome", True),
    ]


@pytest.mark.parametrize("metric", ["accuracy", "auc", "mse"])
def test_the_interval_of_two_equally_good_models_holds_zero_nineteen_times_in_twenty(metric):
    rng, sides = np.random.default_rng(0), np.arange(40) % 2

    def scores():
        values = {"accuracy": rng.random(40) < 0.8, "auc": sides + rng.normal(size=40)}
        own = values.get(metric, rng.normal(size=40) ** 2)
        return RowScores(metric, np.c_[own, own, sides if metric == "auc" else np.ones(40)])

    intervals = np.array([gain(scores(), scores()) for _ in range(600)])
    assert 0.93 <= np.mean((intervals[:, 0] < 0) & (intervals[:, 1] > 0)) <= 0.985
    if metric == "auc":
        assert (own := scores()).total() == pytest.approx(
            metrics.roc_auc_score(sides, own.values[:, 0])
        )


def test_a_dry_run_among_peers_reads_its_own_file_alone():
    site("own.csv", 50, [1, 1])
    words = ["problem=auc", "data=table", "data.path=own.csv", "partition=local", "node=1"]
    result = train(".", *words, "peers=[127.0.0.1:1,127.0.0.1:2]", "dry_run=true").succeeded()
    assert "Read 50 rows" in result.output


def ring_of(n):
    return dm.graphs.from_edges([(node, (node + 1) % n) for node in range(n)])


def test_a_graph_function_is_given_the_node_count():
    dm.train("quadratic", graph=ring_of, nodes=5, steps=1, out="run")
    assert json.loads(Path("run/run.json").read_text())["graph"]["nodes"] == 5
