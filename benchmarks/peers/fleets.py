"""Six workers under each way of surviving a fault. All run in the current folder."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks.peers import padded

SITES = 6
_TRAIN = ("-m", "dminimax", "train")


def task(data_root: Path, steps: int) -> list[str]:
    return [
        *("problem._target_=benchmarks.peers.padded.Padded", "data=mnist", f"nodes={SITES}"),
        *(f"data.root={data_root}", "partition=by_label", "method=dadast_adam", f"steps={steps}"),
        *("method.lr_x=0.002", "method.lr_y=0.002", "lr_schedule=cosine", "batch_size=32"),
        *("eval_every=0", "checkpoint_every=100", "gradient_samples=0", "resume=auto"),
    ]


def summary(folder: object) -> dict[str, float]:
    return json.loads(Path(f"{folder}/summary.json").read_text())


def in_one_process(words: list[str]) -> dict[str, float]:
    """With no faults, sites have the same numbers."""
    subprocess.run([sys.executable, *_TRAIN, *words, "out=calm"], check=True, capture_output=True)
    return summary("calm")


def stamps(node: int) -> np.ndarray:
    """Rows of (time, step, process id)."""
    path = Path(f"{node}.stamps")
    return np.array(path.read_text().split() if path.exists() else [], float).reshape(-1, 3)


class Fleet(contextlib.ExitStack):
    def __init__(self, words: list[str]) -> None:
        super().__init__()
        self.words, self.processes = words, {}

    def begin(self) -> None:
        """Until all have taken some steps."""
        for node in range(SITES):
            self.start(node)
        while min(len(stamps(node)) for node in range(SITES)) < 30:
            if any(process.poll() is not None for process in self.processes.values()):
                raise SystemExit(f"a worker has ended; see the logs in {Path.cwd()}")
            time.sleep(0.5)

    def start(self, node: int) -> None:
        raise NotImplementedError

    def signal(self, node: int, number: int) -> None:
        os.kill(int(stamps(node)[-1, 2]), number)

    def _spawn(self, name: object, *command: object, **variables: object) -> None:
        variables = {"PAD": padded.SECONDS, "OMP_NUM_THREADS": 1} | variables
        with Path(f"{name}.log").open("a") as log:
            self.processes[name] = process = subprocess.Popen(
                [*map(str, command)],
                env=os.environ | {key: str(value) for key, value in variables.items()},
                stdout=log,
                stderr=log,
            )
        self.callback(process.wait)
        self.callback(process.send_signal, signal.SIGCONT)
        self.callback(process.terminate)


class Peers(Fleet):
    """Each site in its own network namespace, with a secret."""

    def __init__(self, words: list[str]) -> None:
        super().__init__(words)
        Path("peers.txt").write_text("".join(f"10.0.0.{n + 1}:7000\n" for n in range(SITES)))

    def start(self, node: int) -> None:
        self._spawn(
            node,
            *("ip", "netns", "exec", f"host{node}", sys.executable, *_TRAIN, *self.words),
            *("peers=peers.txt", f"node={node}", f"out={node}"),
            DMINIMAX_SECRET="the benchmark's network reaches nothing else",
        )

    def plug(self, node: int, *, is_in: bool) -> None:
        master = ["master", "switch"] if is_in else ["nomaster"]
        subprocess.run(["ip", "link", "set", f"port{node}", *master], check=True)

    def finish(self) -> list[dict[str, float]]:
        if failed := [node for node, process in self.processes.items() if process.wait()]:
            raise SystemExit(f"nodes {failed} have failed; see the logs in {Path.cwd()}")
        return [summary(node) for node in range(SITES)]


class Torchrun(Fleet):
    """It restarts all its workers itself. It waits for none to save, and they checkpoint often."""

    def start(self, node: int) -> None:
        if not self.processes:
            options = ("--standalone", "--local-addr=localhost", f"--nproc-per-node={SITES}")
            launcher = (sys.executable, "-m", "torch.distributed.run", "--max-restarts=100")
            words = (*_TRAIN, *self.words, "out=run", "checkpoint_every=10")
            variables = {"GLOO_SOCKET_IFNAME": "lo", "TORCH_ELASTIC_SHUTDOWN_TIMEOUT": 0}
            self._spawn("torchrun", *launcher, *options, *words, **variables)


class Torchft(Fleet):
    """Its Lighthouse is never killed, and drops a silent worker as soon as we do."""

    def start(self, node: int) -> None:
        if not self.processes:
            options = "--bind=127.0.0.1:29510 --min_replicas=1 --join_timeout_ms=3000"
            options += " --heartbeat_timeout_ms=3000 --quorum_tick_ms=10"
            self._spawn("lighthouse", "torchft_lighthouse", *options.split())
        self._spawn(
            node,
            *(sys.executable, "-m", "benchmarks.peers.under_torchft", node),
            TORCHFT_LIGHTHOUSE="http://127.0.0.1:29510",
            GLOO_SOCKET_IFNAME="lo",
        )
