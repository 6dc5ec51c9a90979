"""Runs the `dminimax` command in a process of its own, with real signals and exit codes.

The process is forked from a server that has already imported torch and Hydra, so a command costs
a fraction of a second. Only `torchrun` starts from nothing.
"""

import gc
import json
import multiprocessing
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from spawning import FORKSERVER

from dminimax.cli.main import main

FIXTURES = Path(__file__).parent / "fixtures"
PATIENCE = 480  # seconds after which a command counts as hung, even on a busy machine
QUADRATIC = ("problem=quadratic", "nodes=4", "steps=6", "log_every=1", "dtype=float64")
TOY = (
    *("problem._target_=toys.Net", "data._target_=toys.blobs", "nodes=4", "batch_size=4"),
    *("dtype=float64", "method.lr_x=0.05", "method.lr_y=0.05", "gradient_samples=32"),
    *("steps=8", "log_every=1", "eval_every=4", "checkpoint_every=4"),
)


@dataclass
class Result:
    code: int
    output: str

    def succeeded(self):
        assert self.code == 0, self.output
        return self

    def error(self):
        """The one message of a command that failed."""
        messages = [line for line in self.output.splitlines() if "dminimax: error: " in line]
        assert self.code != 0 and len(messages) == 1, self.output
        assert "Traceback" not in self.output, self.output
        assert messages[0].startswith("dminimax: error: "), self.output
        return messages[0]


class Command:
    """A command that is under way, in a session of its own."""

    def __init__(self, folder, *words, env=None):
        descriptor, self.log = tempfile.mkstemp(prefix="dminimax-test-")
        os.close(descriptor)
        arguments = (str(folder), [*map(str, words)], self.log, os.environ | (env or {}))
        self._process = FORKSERVER.Process(target=_run, args=arguments)
        self._process.start()
        self.pid = self._process.pid

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for pid in session_of(self.pid):
            os.kill(pid, signal.SIGKILL)
        Path(self.log).unlink()

    def has_ended(self):
        return not self._process.is_alive()

    def result(self):
        self._process.join(PATIENCE)
        output = Path(self.log).read_text(encoding="utf-8")
        assert self._process.exitcode is not None, f"it hangs:\n{output}"
        return Result(self._process.exitcode, output)


def dminimax(folder, *words, env=None):
    with Command(folder, *words, env=env) as command:
        return command.result()


def train(folder, *words, env=None):
    return dminimax(folder, "train", *words, env=env)


def start_torchrun(folder, *words, options=(), env=None, launcher="torch.distributed.run"):
    """Two workers, which meet on loopback."""
    command = [sys.executable, "-m", launcher, "--nproc-per-node=2", *options]
    command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    path = os.pathsep.join([str(FIXTURES), *filter(None, [os.environ.get("PYTHONPATH")])])
    return subprocess.Popen(
        [*command, "-m", "dminimax", "train", *words],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": path, "GLOO_SOCKET_IFNAME": "lo"} | (env or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def torchrun(folder, *words, **keywords):
    with start_torchrun(folder, *words, **keywords) as agent:
        try:
            output, _ = agent.communicate(timeout=PATIENCE)
        finally:
            agent.kill()
    return Result(agent.returncode, output)


def printed_command(output):
    (line,) = [line for line in output.splitlines() if line.startswith("  dminimax train ")]
    return shlex.split(line)[2:]


def rows(run):
    """A run's metrics, without its timings."""
    lines = (run / "metrics.jsonl").read_text().splitlines()
    return [{k: v for k, v in json.loads(line).items() if k != "seconds"} for line in lines]


def model(run, file="model.pt"):
    players = torch.load(run / file, weights_only=True)
    return {f"{name}.{key}": value for name in "xy" for key, value in players[name].items()}


def assert_same_run(run, reference, tolerance=0.0, new=()):
    """`new` has the metrics that the reference's release did not log."""
    torch.testing.assert_close(model(run), model(reference), rtol=tolerance, atol=tolerance)
    expected = [pytest.approx(row, rel=tolerance, abs=tolerance) for row in rows(reference)]
    assert [{k: v for k, v in row.items() if k not in new} for row in rows(run)] == expected


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def has_reached(run, step):
    metrics = run / "metrics.jsonl"
    return metrics.exists() and f'{{"step": {step},' in metrics.read_text()


def living():
    """(pid, parent, session) of every process but the zombies."""
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            state, parent, _, session = stat.read_text().rpartition(")")[2].split()[:4]
        except (OSError, ValueError):  # it has just ended
            continue
        if state != "Z":
            yield int(stat.parent.name), int(parent), int(session)


def session_of(leader):
    return [pid for pid, _, session in living() if session == leader]


def children_of(launcher):
    return sorted(pid for pid, parent, _ in living() if parent == launcher)


def _run(folder, words, log, env):
    gc.freeze()
    os.setsid()
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    descriptor = os.open(log, os.O_WRONLY | os.O_APPEND)
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # even if pytest was run with &
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # or under nohup
    multiprocessing.set_start_method(None, force=True)
    sys.path.append(str(FIXTURES))
    sys.argv = ["dminimax", *words]
    sys.exit(main())
