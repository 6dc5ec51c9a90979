"""A trained model on files that are written otherwise than those which it was trained on."""

import json

import numpy as np
import pandas as pd
import pytest
from commands import dminimax
from fairlearn.metrics import demographic_parity_difference

import dminimax as dm

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def staff(count=120):
    rng = np.random.default_rng(count)
    frame = pd.DataFrame({"years": rng.uniform(1, 40, count).round(3)})
    frame["pay"] = rng.integers(50, 200, count) * 1000 + 750
    frame["grade"], frame["town"] = rng.choice([1.0, 2.0, 3.0], count), rng.choice([*"xy"], count)
    return frame.assign(label=1 * (frame.pay + 2000 * frame.years > 165_000))


def fit(problem="auc", **data):
    keys = {"steps": 30, "nodes": 2, "gradient_samples": 0, "out": "run"}
    return dm.train(problem, {"name": "table", "path": "t.csv"} | data, **keys)


def evaluated(*words):
    return json.loads(dminimax(".", "evaluate", "run", *words).succeeded().output.splitlines()[-1])


def test_after_decimal_commas_a_point_is_not_taken_for_a_decimal_mark():
    frame = staff()
    written = frame.assign(pay=frame.pay.map("{:,}".format).str.replace(",", "."))
    written.to_csv("t.csv", sep="\t", decimal=",", index=False)
    whole = {"years": 20, "grade": 1}
    written.assign(**whole).to_csv("new.csv", sep="\t", index=False)
    with pytest.raises(dm.DminimaxError, match="may separate thousands"):
        fit(test_path="new.csv")
    fit()
    with pytest.raises(dm.DminimaxError, match="may separate thousands"):
        dm.predict("run", "new.csv")
    expected = dm.predict("run", frame.assign(**whole))
    assert dm.predict("run", "new.csv", **{"data.decimal": "comma"}).equals(expected)


def test_a_runs_decimal_mark_does_not_reach_numbers_that_are_stored_as_numbers():
    frame = staff()
    frame.to_csv("t.csv", sep=";", decimal=",", index=False)
    fit(decimal="comma")
    frame.to_excel("new.xlsx", index=False), frame.to_parquet("new.parquet")
    assert dm.predict("run", "new.xlsx").equals(dm.predict("run", frame))
    assert evaluated("data.path=new.parquet") == evaluated("data.path=t.csv")


def test_targets_far_from_zero_keep_their_spread():
    frame = staff().drop(columns="label")
    frame.assign(years=frame.years + 1.7e9).to_csv("t.csv", index=False)
    summary = fit("robust", label="years", task="regression", test_path="t.csv")
    errors = dm.predict("run", frame).prediction - 1.7e9 - frame.years
    assert summary["test_mse"] == pytest.approx(errors.pow(2).mean(), rel=1e-4)


def test_evaluate_reads_every_file_of_a_list():
    frames = [staff(count) for count in (120, 50, 60)]
    for name, frame in zip(("t", "a", "b"), frames, strict=True):
        frame.to_csv(f"{name}.csv", index=False)
    fit("group_dro")
    whole = pd.concat(frames)
    right = dm.predict("run", whole).prediction.eq(whole.label).mean()
    assert evaluated("data.path=[t.csv,a.csv,b.csv]")["test_accuracy"] == pytest.approx(right)


def test_a_feature_keeps_its_values_when_it_serves_as_the_groups():
    (frame := staff()).to_csv("t.csv", index=False)
    fit("fair", group="town", categorical="grade")
    found = evaluated("data.path=t.csv", "data.group=grade", "data.groups={x:1,y:*}")
    decisions = dm.predict("run", frame).prediction
    gap = demographic_parity_difference(frame.label, decisions, sensitive_features=frame.grade > 1)
    assert found["demographic_parity_difference"] == pytest.approx(gap)
    assert found["test_accuracy"] == pytest.approx(decisions.eq(frame.label).mean())


@pytest.mark.slow
def test_onnx_takes_numeric_categories_as_the_file_had_them():
    import onnxruntime

    (frame := staff()).to_csv("t.csv", index=False)
    fit(categorical="grade")
    dminimax(".", "export", "run", "--format", "onnx", "--out", "m.onnx").succeeded()
    inputs = frame.drop(columns="label").astype({"pay": float, "grade": str})
    columns = {name: cells.to_numpy() for name, cells in inputs.items()}
    _, chances = onnxruntime.InferenceSession("m.onnx").run(None, columns)
    np.testing.assert_allclose(chances, dm.predict("run", frame).iloc[:, 1:], atol=1e-4)
