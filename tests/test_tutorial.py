"""The tutorial's commands, in its order."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from commands import dminimax
from sklearn.metrics import roc_auc_score

ROOT = Path(__file__).parents[1]


@pytest.mark.slow
def test_the_tutorial_runs_and_its_model_predicts_as_evaluate_says(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    page = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
    blocks = re.findall(r"^```sh\n(.*?)^```", page, re.S | re.M)
    outputs = {}
    for block in blocks[1:]:  # the first installs
        lines = block.replace("\\\n", " ").splitlines()
        for words in map(shlex.split, lines):
            if words[0] == "python":
                subprocess.run([sys.executable, *words[1:]], cwd=tmp_path, check=True)
            else:
                result = dminimax(tmp_path, *words[1:])
                is_meant_to_fail = "data.ignore" not in block and "data=table" in block
                assert result.code == is_meant_to_fail, result.output
                outputs[words[1]] = result.output
    auc = json.loads(outputs["evaluate"].splitlines()[-1])["auc"]
    assert auc > 0.85
    both = pd.read_csv(tmp_path / "new.csv").merge(pd.read_csv(tmp_path / "risks.csv"))
    assert roc_auc_score(both.readmitted, both.probability_yes) == pytest.approx(auc, abs=1e-4)
