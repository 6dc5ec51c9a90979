"""Starting runs in other processes, and watching them through their folders."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch

TESTS = Path(__file__).resolve().parents[1]
LAUNCH = TESTS.parent / "launch"
ENVIRONMENT = {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    "PYTHONPATH": str(TESTS),
    "OMP_NUM_THREADS": "1",
}
PATIENCE = 300  # seconds; only a hang takes this long

# A noisy game that crawls while the current directory has a file called `brake`.
GAME = [
    "problem=quadratic",
    "problem._target_=faults.braked.Braked",
    "problem.noise=0.1",
    "nodes=4",
    "log_every=5",
    "checkpoint_every=10",
    "device=cpu",
]


def train_alone(folder: Path, *overrides: str) -> Path:
    """The run folder of one undisturbed process."""
    folder = folder / "alone"
    folder.mkdir()
    command = [sys.executable, "-m", "dminimax", "train", *overrides, "out=run"]
    subprocess.run(command, cwd=folder, env=os.environ | ENVIRONMENT, check=True, timeout=PATIENCE)
    return folder / "run"


def wait_until(condition: Callable[[], object], seconds: float = PATIENCE) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"still waiting after {seconds} s")
        time.sleep(0.05)


def logged_steps(out: Path) -> list[int]:
    """Those of the whole lines of metrics.jsonl, which may be growing."""
    path = out / "metrics.jsonl"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [json.loads(line)["step"] for line in lines]


def last_step(out: Path) -> int:
    return max(logged_steps(out), default=-1)


def assert_same_run(out: Path, unbroken: Path, *, tolerance: float = 0) -> None:
    """The same model, and the same rows with no gap or repeat. Only the seconds may differ."""
    steps = logged_steps(out)
    assert steps == list(range(0, last_step(unbroken) + 1, steps[1]))
    for read in (_model, _metrics):
        torch.testing.assert_close(read(out), read(unbroken), rtol=tolerance, atol=tolerance)


def _model(out: Path) -> dict:
    return torch.load(out / "model.pt", weights_only=True)


def _metrics(out: Path) -> list[dict]:
    lines = (out / "metrics.jsonl").read_text().splitlines()
    return [json.loads(line) | {"seconds": 0} for line in lines]
