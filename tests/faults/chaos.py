"""Kills workers under torchrun, and checks that every run still ends as the unbroken one does.

    PYTHONPATH=tests python -m faults.chaos --kills 30

Linux only: /proc tells what a worker is doing.
"""

import argparse
import contextlib
import os
import random
import signal
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from faults.runs import ENVIRONMENT, LAUNCH, PATIENCE, assert_same_run, last_step, wait_until

MOMENTS = ("mid-transfer", "mid-checkpoint", "any time in training", "start-up")
STEPS_PER_KILL = 4
# 1.1 million parameters: 4.5 MB a message, and as much again for each checkpoint file.
JOB = (
    "problem.model=mlp",
    "problem.width=1024",
    "problem.attack_steps=1",
    "gradient_samples=96",
    "log_every=1",
    "checkpoint_every=3",
    "device=cpu",
)
_MOST_IDLE_RUNS = 6  # on a fast machine, a run may end between two looks
_BULK_BYTES = 65_536  # more than any message but a model


def is_transferring(pid: int) -> bool:
    """Whether part of a model is queued in one of its TCP sockets."""
    files = _open_files(pid)
    for table in Path(f"/proc/{pid}/net").glob("tcp*"):
        for fields in map(str.split, table.read_text().splitlines()[1:]):
            queued = sum(int(size, 16) for size in fields[4].split(":"))
            if queued > _BULK_BYTES and f"socket:[{fields[9]}]" in files:
                return True
    return False


def is_checkpointing(pid: int) -> bool:
    return any("/checkpoints/" in path and path.endswith(".partial") for path in _open_files(pid))


def _open_files(pid: int) -> set[str]:
    files = set()
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            files.add(str(descriptor.readlink()))
    return files


def _status(pid: int | str) -> tuple[str, int]:
    """The state and the parent."""
    try:
        state, parent, *_ = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return "gone", 0
    return state, int(parent)


def freeze_when(pid: int, condition: Callable[[int], bool]) -> bool:
    """Leave the process stopped at a moment when the condition holds. False if it ended first."""
    with contextlib.suppress(OSError):  # /proc fails in several ways for a process that is ending
        while _status(pid)[0] not in ("gone", "Z"):
            if condition(pid):
                os.kill(pid, signal.SIGSTOP)
                wait_until(lambda: _status(pid)[0] in ("gone", "Z", "T"))
                if condition(pid) and _status(pid)[0] == "T":
                    return True
                os.kill(pid, signal.SIGCONT)
            time.sleep(0.002)
    return False


class Run:
    """One torchrun, whose workers can be killed."""

    def __init__(self, agent: subprocess.Popen, out: Path, procs: int) -> None:
        self._agent, self._out, self._procs = agent, out, procs
        self._step_at_last_kill = 0

    def kill(self, moment: str, step: int, draw: random.Random) -> bool:
        """SIGKILL a random worker, past `step` unless at start-up. False if the run ended first."""
        self._wait_until(lambda: len(self._workers()) == self._procs)
        if moment == "start-up":
            self._wait_for_start_up(draw)
        else:
            step = max(step, self._step_at_last_kill)
            self._wait_until(lambda: last_step(self._out) > step)
            time.sleep(draw.uniform(0, 0.2))
        condition = {"mid-transfer": is_transferring, "mid-checkpoint": is_checkpointing}
        workers = self._workers()
        if not workers:
            return False
        victim = draw.choice(workers)
        if not freeze_when(victim, condition.get(moment, lambda _: True)):
            return False
        os.kill(victim, signal.SIGKILL)
        self._wait_until(lambda: not set(workers) & set(self._workers()))
        self._step_at_last_kill = last_step(self._out)
        return True

    def _wait_for_start_up(self, draw: random.Random) -> None:
        """Until the workers are meeting, loading data or resuming: imports have nothing to lose."""

        def has_socket(pid: int) -> bool:
            return any(name.startswith("socket:") for name in _open_files(pid))

        self._wait_until(lambda: any(map(has_socket, self._workers())))
        deadline = time.monotonic() + draw.uniform(0, 3)
        self._wait_until(
            lambda: time.monotonic() > deadline or last_step(self._out) > self._step_at_last_kill
        )

    def _workers(self) -> list[int]:
        pids = sorted(int(path.name) for path in Path("/proc").glob("[0-9]*"))
        return [pid for pid in pids if _status(pid)[1] == self._agent.pid]

    def _wait_until(self, condition: Callable[[], bool]) -> None:
        wait_until(lambda: self._agent.poll() is not None or condition())


@contextlib.contextmanager
def launched(out: Path, overrides: Sequence[str], *, procs: int, restarts: int) -> Iterator[Run]:
    """On leaving, the run must finish by itself."""
    command = [LAUNCH / "one-host.sh", *overrides, f"out='{out}'", "resume=auto"]
    options = {"PROCS": str(procs), "RESTARTS": str(restarts), "GLOO_SOCKET_IFNAME": "lo"}
    log = out.with_suffix(".log")
    with log.open("w") as file:
        agent = subprocess.Popen(
            command, env=os.environ | ENVIRONMENT | options, stdout=file, stderr=file
        )
    try:
        yield Run(agent, out, procs)
        assert agent.wait(PATIENCE) == 0, f"{log} ends with:\n{log.read_text()[-3000:]}"
    finally:
        agent.kill()  # its workers follow
        agent.wait()


def chaos(folder: Path, *, kills: int, per_run: int, procs: int, seed: int) -> Counter[str]:
    """The kills by moment. A run may restart once for each, so a restart that fails is caught."""
    draw, done = random.Random(seed), Counter[str]()
    last_target = STEPS_PER_KILL * per_run
    overrides = [*JOB, f"steps={last_target + 3 * STEPS_PER_KILL}"]
    unbroken = folder / "unbroken"
    with launched(unbroken, overrides, procs=procs, restarts=0):
        pass
    for number in range(1, kills + _MOST_IDLE_RUNS + 1):
        out, before = folder / f"run-{number}", done.total()
        targets = sorted(draw.sample(range(last_target), min(per_run, kills - before)))
        with launched(out, overrides, procs=procs, restarts=len(targets)) as run:
            for step in targets:
                moment = MOMENTS[done.total() % len(MOMENTS)]
                done[moment] += run.kill(moment, step, draw)
        assert_same_run(out, unbroken)
        print(f"run {number}: {done.total() - before} kills, equal to the unbroken run", flush=True)
        if done.total() == kills:
            return done
    raise AssertionError(f"too many runs ended before a worker was caught: {done}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=30)
    parser.add_argument("--per-run", type=int, default=6, help="kills that share a run")
    parser.add_argument("--procs", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="dminimax-chaos-"))
    print(f"Runs and logs go to {folder}", flush=True)
    for moment, count in chaos(folder, **vars(options)).items():
        print(f"{count:3} kills: {moment}")


if __name__ == "__main__":
    main()
