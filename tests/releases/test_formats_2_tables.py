"""Runs on a table that a new run would read in another way keep their own reading.

frozen-2-tables.tar.xz was written by release 1.0.0, and is never to be made again. Its table has a
numeric id, a wild code, dates, percentages, a missing group, a tiny group and the labels `no` and
`no.`. Its runs have lost their last checkpoint, so a resume repeats steps 4 to 6.
"""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
from commands import dminimax, model, rows, train
from releases.archives import unpack

import dminimax as dm


@pytest.fixture
def frozen(tmp_path, in_tmp_path):
    return unpack("frozen-2-tables.tar.xz", tmp_path)


@pytest.mark.parametrize(("name", "metric"), [("groups", "test_accuracy"), ("sizes", "test_mse")])
def test_it_is_evaluated_and_resumed_as_it_was(frozen, name, metric):
    run, last = shutil.copytree(frozen / name, frozen / "run"), rows(frozen / name)[-1]
    for _ in range(2):  # the second time, the folder is in the present format
        output = dminimax(frozen, "evaluate", "run", "--model", "last").succeeded().output
        assert json.loads(output.splitlines()[-1])[metric] == pytest.approx(last[metric])
        train(frozen, "out=run", "resume=auto").succeeded()
    torch.testing.assert_close(model(run), model(frozen / name), rtol=0, atol=1e-12)


def test_it_predicts_what_the_manual_of_that_release_said(frozen):
    manifest, frame = json.loads(Path("sizes/run.json").read_text()), pd.read_csv("t.csv")
    table, target = manifest["standardisation"], manifest["data"]["facts"]["target_scaling"]
    values = pd.get_dummies(frame, prefix_sep="=")[table["features"]].astype(float)
    values.loc[frame.team == "?", values.columns.str.startswith("team")] = None
    inputs = torch.tensor(((values - table["mean"]) / table["scale"]).fillna(0).to_numpy())
    weights = model(frozen / "sizes")
    outputs = inputs @ weights["x.1.weight"][0] + weights["x.1.bias"]
    expected = target["mean"] + target["scale"] * outputs.numpy()
    assert list(dm.predict("sizes", "t.csv").prediction) == pytest.approx(expected, rel=1e-6)
