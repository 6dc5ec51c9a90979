"""The benchmark runs, and its interface counters agree with the theory. Times are not read."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

WIDTH = 256
MODEL_MB = 4 * (785 * WIDTH + (WIDTH + 1) * WIDTH + (WIDTH + 1) * 10 + 784) / 1e6

# Between two processes, all-reduce and gossip both send one model a step.
MODELS_SENT = {
    "compute": 0,
    "DDP, 4 MB": 1,
    "DDP float16, 4 MB": 1 / 2,
    "exact": 1,
    "overlap+bfloat16": 1 / 2,
    "overlap+int8": 1 / 4,
} | ({"decent-dp, 4 MB": 1} if find_spec("decent_dp") else {})


def can_shape_links() -> bool:
    probe = "unshare --map-root-user --net --mount tc qdisc add dev lo root tbf rate 1gbit"
    probe += " burst 256kb latency 100ms"
    return subprocess.run(probe, shell=True, capture_output=True).returncode == 0


@pytest.mark.slow
@pytest.mark.skipif(not can_shape_links(), reason="needs network namespaces and tc")
def test_each_contender_sends_what_it_should():
    only = "^(" + "|".join(MODELS_SENT).replace("+", r"\+") + ")$"
    options = f"--links gigabit --families sgd --procs 2 --width {WIDTH} --buckets 4 --steps 1"
    finished = subprocess.run(
        [sys.executable, "-m", "benchmarks.steps", *options.split(), "--repeats=1", "--only", only],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        timeout=180,
    )
    assert finished.returncode == 0, finished.stderr
    lines = [line for line in finished.stdout.splitlines() if line.startswith("|")]
    header, _, *rows = (line.strip("| ").split(" | ") for line in lines)
    sent = {row[0]: float(row[header.index("MB sent")]) / MODEL_MB for row in rows}
    assert sent == pytest.approx(MODELS_SENT, abs=0.05)
