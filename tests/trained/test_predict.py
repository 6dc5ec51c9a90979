"""`dminimax predict`, and what a warm start, the best model and `evaluate` keep."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from commands import dminimax, rows
from fixtures import toys
from scipy.special import expit

import dminimax as dm
from dminimax.data import new_data, tables

pytestmark = pytest.mark.usefixtures("in_tmp_path")
LINEAR = {"name": "robust", "model": "linear", "attack_steps": 0}


def plots(name, classes=("=low", "-1", "high"), count=90, least=0):
    depths = np.random.default_rng(count).uniform(least, 90, count).round(1)
    frame = pd.DataFrame({"depth": depths, "soil": np.resize(["clay", "sand"], count)})
    frame["label"] = np.array(classes)[(depths * len(classes) // 90).astype(int)]
    frame.to_csv(name, index=False)
    return frame


def fit(path, out="run", problem=LINEAR, data=(), **keys):
    keys = {"steps": 60, "nodes": 2, "gradient_samples": 0, "out": out} | keys
    source = {"name": "table", "path": path, **dict(data)}
    return dm.train(problem, source, method=dm.methods.adamw(0.3, 1e-3), **keys)


def test_the_command_keeps_the_order_and_writes_text_as_text(tmp_path, monkeypatch):
    plots("t.csv")
    fit("t.csv")
    lines = ["Survey", "Soil;plot;DEPTH", "sand;@x;85,5", "", "peat;007;2,5", "clay;-3;45"]
    Path("new.csv").write_text("\n".join(lines))
    words = ("predict", "run", "new.csv", "--keep", "plot", "--out", "p.csv")
    output = dminimax(tmp_path, *words).succeeded().output
    assert "1 in soil" in output and "1 empty row" in output and "3 rows" in output
    found = pd.read_csv("p.csv", dtype={"plot": str})
    assert list(found) == [
        "plot",
        "prediction",
        *(f"probability_{c}" for c in ("-1", "=low", "high")),
    ]
    assert found.iloc[:, :2].to_numpy().tolist() == [
        ["'@x", "high"],
        ["007", "'=low"],
        ["-3", "-1"],
    ]
    assert "exists already" in dminimax(tmp_path, *words).error()
    monkeypatch.setattr(new_data, "_MOST_ROWS", 1)
    np.testing.assert_allclose(dm.predict("run", "new.csv").iloc[:, 1:], found.iloc[:, 2:], 1e-4)


@pytest.mark.parametrize(
    ("content", "words", "message"),
    [
        ("depth\n1\n", [], "lacks the run's column 'soil'"),
        ("a,b\n1,2\n", [], "has no column 'depth'"),
        ("depth,soil\n1,clay\ndeep,clay\n", [], "line 3, column 'depth': 'deep' is a word"),
        ("depth,soil\n1%,clay\n", [], "no unit in the trained model, but the unit '%'"),
        ("depth,soil\n", [], "no rows"),
        ("depth,soil\n1,clay\n", ["data.label=a"], "cannot be 'data.label'"),
        ("depth,soil\n1,clay\n", ["--keep", "plot"], "has no column 'plot'"),
    ],
)
def test_a_file_that_does_not_fit_is_named_and_nothing_is_written(
    tmp_path, content, words, message
):
    plots("t.csv")
    fit("t.csv", steps=0)
    Path("new.csv").write_text(content)
    assert (
        message in dminimax(tmp_path, "predict", "run", "new.csv", *words, "--out", "o/p").error()
    )
    assert not list(tmp_path.glob("o/*"))


def test_a_file_of_one_column_may_have_commas_in_it(tmp_path):
    plots("t.csv")
    fit("t.csv", data={"ignore": "soil"})
    Path("new.csv").write_text("depth\n2,5\n85,5\n")
    output = dminimax(tmp_path, "predict", "run", "new.csv").succeeded().output
    assert re.findall(r"('=low|high),\d", output) == ["'=low", "high"]
    assert list(dm.predict("run", "new.csv").prediction) == ["=low", "high"]


@pytest.mark.parametrize("keys", [{}, {"best": "auc", "eval_every": 20, "procs": 2}])
def test_the_probabilities_of_auc_are_the_true_ones(keys):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"dose": rng.normal(size=30_000)})
    chances = expit(1.5 * frame.dose - 3)
    frame.assign(label=np.where(rng.random(30_000) < chances, "sick", "fit")).to_csv(
        "t.csv", index=False
    )
    fit("t.csv", problem={"name": "auc", "model": "linear"}, **keys)
    assert (dm.predict("run", frame).probability_sick - chances).abs().mean() < 0.01


def test_a_warm_start_keeps_the_scaling_and_the_classes_through_a_resume(tmp_path):
    frame, _ = plots("t.csv"), plots("deep.csv", least=40)
    fit("t.csv", "first")
    fit("deep.csv", init_from="first", steps=0)
    pd.testing.assert_frame_equal(dm.predict("run", frame), dm.predict("first", frame))
    fit("deep.csv", "unbroken", init_from="first", steps=4)
    Path("first").rename("gone")
    summary = fit("deep.csv", init_from="first", steps=4, resume="auto")
    pd.testing.assert_frame_equal(dm.predict("run", frame), dm.predict("unbroken", frame))
    measured = json.loads(dminimax(tmp_path, "evaluate", "run").succeeded().output.splitlines()[-1])
    assert measured["test_accuracy"] == summary["test_accuracy"]


def test_a_frame_is_read_as_a_file_is_and_gets_labels_like_its_own():
    lines = [f"{n}.000;{('no', 'yes')[n % 2]};{int(n > 20)}" for n in range(1, 41)]
    Path("t.csv").write_text("\n".join(["pay;owns;label", *lines]))
    fit("t.csv", data={"decimal": "comma"})
    frame = pd.DataFrame({"id": [7, 8], "pay": ["39.000", "2.000"], "owns": [True, False]})
    found = dm.predict("run", frame.set_index("id", drop=False))
    assert found.prediction.to_dict() == {7: 1, 8: 0}
    np.testing.assert_allclose(found, dm.predict("run", "t.csv").iloc[[38, 1]], rtol=1e-5)


def test_a_warm_start_on_another_target_takes_its_scale(caplog):
    frame = plots("t.csv").assign(label=lambda each: 1e5 * each.depth)
    for name in ("label", "dose"):
        frame.set_axis(["depth", "soil", name], axis=1).to_csv(f"{name}.csv", index=False)
        frame["label"] = frame.depth / 100
    fit("label.csv", "first", data={"task": "regression"})
    data = {"task": "regression", "label": "dose"}
    assert fit("dose.csv", data=data, init_from="first", steps=0)["test_mse"] < 0.01
    assert "dose gets a scale of its own" in caplog.text


def test_a_warm_start_that_would_change_a_meaning_is_refused():
    plots("t.csv", ("fit", "sick"))
    fit("t.csv", "first", {"name": "auc", "model": "linear", "positive": "fit"}, steps=0)
    with pytest.raises(dm.DminimaxError, match="takes fit for positive, and not sick"):
        fit("t.csv", problem={"name": "auc", "model": "linear"}, init_from="first")
    fit("t.csv", "second", steps=0)
    plots("u.csv", ("ill", "sick"))
    with pytest.raises(dm.DminimaxError, match="knows no class 'ill'"):
        fit("u.csv", init_from="second")
    plots("u.csv", ("fit", "sick")).assign(slope=1).to_csv("u.csv", index=False)
    with pytest.raises(dm.DminimaxError, match=r"only u\.csv has the column 'slope'"):
        fit("u.csv", init_from="second")


def test_best_holds_out_samples_of_its_own_to_choose_on():
    plots("t.csv")
    summary = fit("t.csv", best="accuracy", eval_every=5)
    logged = [row for row in rows(Path("run")) if "validation_accuracy" in row]
    assert summary["best_step"] == max(logged, key=lambda row: row["validation_accuracy"])["step"]
    pd.DataFrame({"a": np.arange(100) / 7, "label": np.arange(100) < 4}).to_csv(
        "u.csv", index=False
    )
    with pytest.raises(dm.DminimaxError, match="best needs auc on the validation samples"):
        fit("u.csv", "rare", "auc", best="auc")


def test_a_group_with_no_test_row_is_counted():
    frame = plots("t.csv")
    frame.assign(team=["lone", *["many"] * 89]).to_csv("t.csv", index=False)
    summary = fit("t.csv", problem={"name": "group_dro"}, data={"group": "team"}, steps=0)
    assert summary["untested_groups"] == 1


def test_a_file_that_names_the_sites_is_read_once(monkeypatch):
    plots("t.csv")
    calls, read = [], tables.from_cells
    monkeypatch.setattr(tables, "from_cells", lambda *given: calls.append(1) or read(*given))
    fit("t.csv", nodes=None, steps=0, partition={"name": "by_column", "column": "soil"})
    assert len(calls) == 1


def test_evaluate_gives_the_best_model_the_state_of_its_own_step(tmp_path):
    keys = {"steps": 6, "eval_every": 1, "best": "min:off", "nodes": 2, "out": "run"}
    assert dm.train(toys.Timed, toys.blobs, **keys)["best_step"] == 2
    for which, off in (("best", 0), ("last", 4)):
        output = dminimax(tmp_path, "evaluate", "run", "--model", which).succeeded().output
        assert json.loads(output.splitlines()[-1]) == {"off": off}
    with pytest.raises(dm.DminimaxError, match=r"has no answer\(inputs\) method"):
        dm.predict("run", torch.zeros(1, 3))


def test_evaluate_warns_if_the_state_beside_the_players_is_gone(tmp_path):
    for problem, is_lost in ((toys.Timed, True), (toys.Linear, False)):
        dm.train(problem, toys.blobs, steps=2, nodes=2, out=problem.__name__)
        shutil.rmtree(Path(problem.__name__, "checkpoints"))
        output = dminimax(tmp_path, "evaluate", problem.__name__).output
        assert ("only the players are restored" in output) == is_lost
