"""launch/site.sh around a stand-in for the command, and the demonstration."""

import json
import os
import subprocess
import sys

import pytest
from commands import PATIENCE
from faults.runs import LAUNCH

# It ends with the first status that is left in the file, where 137 is a real kill.
STAND_IN = """#!/bin/sh
printf '%s|' "$@"; echo
status=$(head -1 statuses); sed -i 1d statuses
[ "$status" = 137 ] && kill -9 $$
[ "$status" = wait ] && trap 'echo saved; exit 143' TERM && echo up && while :; do sleep 0.1; done
exit "$status"
"""


@pytest.fixture
def start(tmp_path):
    (tmp_path / "dminimax").write_text(STAND_IN)
    (tmp_path / "dminimax").chmod(0o755)

    def run(*statuses):
        (tmp_path / "statuses").write_text("".join(f"{status}\n" for status in statuses))
        environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "HOSTNAME": "site-08.cluster"}
        command = ["bash", LAUNCH / "site.sh", "out=a b", "$HOME"]
        return subprocess.Popen(
            command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, text=True
        )

    return run


@pytest.mark.parametrize("statuses", [(137, 0), (4, 0), (1,), (3,)])
def test_only_a_site_that_died_or_lacks_a_quorum_starts_again(start, statuses):
    with start(*statuses, 0) as script:
        lines = script.communicate(timeout=PATIENCE)[0].splitlines()
    assert lines == ["train|node=8|resume=auto|out=a b|$HOME|"] * len(statuses)
    assert script.returncode == statuses[-1]


def test_a_stop_reaches_the_site_and_waits_for_it(start):
    with start("wait", 0) as script:
        assert [script.stdout.readline() for _ in range(2)][1] == "up\n"
        script.terminate()
        assert script.stdout.read() == "saved\n" and script.wait() == 143


@pytest.mark.slow
def test_the_demonstration_kills_a_node_and_finishes(tmp_path):
    command = [sys.executable, LAUNCH.parent / "examples" / "kill_nodes.py", "steps=1500"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0 and "kill -9 node 0" in done.stdout, done.stderr
    (folder,) = (tmp_path / "outputs").iterdir()
    summary = json.loads((folder / "0" / "summary.json").read_text())
    assert (summary["step"], summary["live_nodes"]) == (1500, 4)
    assert summary["test_accuracy"] > 0.9 and (folder / "report" / "timeline.png").exists()
