"""The tutorial's commands, in its order."""

import contextlib
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from commands import Command, dminimax
from sites import free_addresses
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
    assert auc > 0.8 and "verdict" in outputs["train"]
    both = pd.read_csv(tmp_path / "new.csv").merge(pd.read_csv(tmp_path / "risks.csv"))
    assert roc_auc_score(both.readmitted, both.probability_yes) == pytest.approx(auc, abs=1e-4)


@pytest.mark.slow
def test_three_organisations_get_from_their_keys_to_a_model(tmp_path):
    subprocess.run([sys.executable, ROOT / "examples/make_sites.py"], cwd=tmp_path, check=True)
    page = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8").replace("\\\n", " ")
    key, peers, check, start = re.findall(r"^```text\n(.*?)^```", page, re.S | re.M)
    folders = [tmp_path / name for name in ("PARIS", "OSLO", "ROME")]
    for node, (folder, address) in enumerate(zip(folders, free_addresses(3), strict=True)):
        folder.mkdir()
        (tmp_path / f"site{node}.csv").rename(folder / "patients.csv")
        fingerprint = dminimax(folder, *key.split()[1:]).succeeded().output.split()[-1]
        peers = peers.replace(f"FINGERPRINT-OF-{folder.name}", fingerprint)
        peers = peers.replace(f"{folder.name.lower()}.example:7000", address)
    for folder in folders:
        (folder / "peers.txt").write_text(peers)
    for line, word in ((check.replace("30", "5"), "links=slow"), (start, "verdict")):
        with contextlib.ExitStack() as stack:
            commands = [stack.enter_context(Command(f, *shlex.split(line)[1:])) for f in folders]
            assert all(word in command.result().succeeded().output for command in commands)
