"""A run folder of format 2, and its exported weights, keep their meaning.

frozen-3-folder.tar.xz was written by release 2.0.0, and is never to be made again. Its run has
lost its last checkpoint, so a resume repeats steps 4 to 6.
"""

import shutil

import pandas as pd
from commands import assert_same_run, train
from releases.archives import unpack

import dminimax as dm


def test_it_predicts_resumes_and_starts_another_run(tmp_path, in_tmp_path):
    unpack("frozen-3-folder.tar.xz", tmp_path)
    run = shutil.copytree(tmp_path / "scored", tmp_path / "run")
    assert "after step 3" in train(tmp_path, "out=run", "resume=auto").succeeded().output
    assert_same_run(run, tmp_path / "scored", 1e-9)
    problem, data = {"name": "auc", "model": "linear"}, {"name": "table", "path": "t.csv"}
    dm.train(problem, data, init_from="x.safetensors", steps=0, out="warm")
    for name in ("scored", "run", "warm"):
        found = dm.predict(name, "t.csv")
        pd.testing.assert_frame_equal(found, pd.read_csv("answers.csv"), check_dtype=False)
