"""The library's examples run, and learn what they say they learn."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


def assert_classifies(output, nodes):
    (accuracy,) = re.findall(rf"accuracy (\S+) on {nodes} node", output)
    assert float(accuracy) > 0.9


def test_own_loop_under_plain_python(capsys):
    runpy.run_path(str(EXAMPLES / "own_loop.py"))
    assert_classifies(capsys.readouterr().out, nodes=1)


@pytest.mark.slow
def test_own_loop_under_torchrun():
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    ended = subprocess.run(
        [*command, EXAMPLES / "own_loop.py"],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        timeout=180,
    )
    assert ended.returncode == 0, ended.stderr
    assert_classifies(ended.stdout, nodes=2)


def test_the_gan_covers_the_circle(capsys):
    runpy.run_path(str(EXAMPLES / "own_loop_gan.py"))
    shares = [float(share) for share in capsys.readouterr().out.partition(":")[2].split()]
    assert len(shares) == 4 and min(shares) > 0.05 and sum(shares) > 0.6
