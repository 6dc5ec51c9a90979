"""The tutorial's commands and code, in its order."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from commands import dminimax

ROOT = Path(__file__).parents[1]


@pytest.mark.slow
def test_the_tutorial_runs_and_its_model_predicts_as_evaluate_says(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    page = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
    blocks = re.findall(r"^```(sh|python)\n(.*?)^```", page, re.S | re.M)
    outputs = {}
    for language, block in blocks[1:]:  # the first installs
        lines = block.replace("\\\n", " ").splitlines()
        for words in [["python", "-c", block]] if language == "python" else map(shlex.split, lines):
            if words[0] == "python":
                call = [sys.executable, *words[1:]]
                outputs["python"] = subprocess.check_output(call, cwd=tmp_path, text=True)
            else:
                result = dminimax(tmp_path, *words[1:])
                is_meant_to_fail = "data.ignore" not in block and "data=table" in block
                assert result.code == is_meant_to_fail, result.output
                outputs[words[1]] = result.output
    auc = json.loads(outputs["evaluate"].splitlines()[-1])["auc"]
    assert auc > 0.85
    assert outputs["python"].split()[-1] == f"{auc:.3f}"
