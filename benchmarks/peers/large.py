"""Two sites train a model of 500 MB over the gigabit link, and note their memory at each step."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import torch
from torch import Tensor, nn

import dminimax as dm
from benchmarks import hosts
from benchmarks.tables import print_table

STEPS, LOG_EVERY, SIDE = 24, 8, 11_180


class Large(dm.Problem):
    """Node 1 is the slower by two seconds, so node 0's messages come before it wants them."""

    def __init__(self, *, node: int) -> None:
        super().__init__()
        self.x, self._node = nn.Linear(SIDE, SIDE), node

    def noise(self) -> Tensor:
        return torch.randn(4, SIDE)

    def loss(self, batch: Tensor | None) -> Tensor:
        inputs = torch.zeros(1, SIDE) if batch is None else batch
        return (self.x(inputs) - self._node).square().mean()

    def after_step(self, step: int) -> None:
        row = {"step": step, "time": time.time()}
        row |= {field: hosts.memory(field) / 1e6 for field in ("VmRSS", "VmHWM")}
        with Path(f"{self._node}.memory").open("a") as file:
            file.write(json.dumps(row) + "\n")
        time.sleep(2 * self._node)


def train() -> None:
    words = ["problem._target_=benchmarks.peers.large.Large", "method=dadast", f"steps={STEPS}"]
    words += ["peers=[10.0.0.1:7000,10.0.0.2:7000]", "resume=auto", f"log_every={LOG_EVERY}"]
    variables = {"OMP_NUM_THREADS": "1", "DMINIMAX_SECRET": "this network reaches nothing else"}

    def start(node: int) -> subprocess.Popen:
        command = ["ip", "netns", "exec", f"host{node}", sys.executable, "-m", "dminimax", "train"]
        with Path(f"{node}.log").open("a") as log:
            own = [f"node={node}", f"out={node}"]
            return subprocess.Popen(
                [*command, *words, *own], env=os.environ | variables, stderr=log
            )

    if any([site.wait() for site in [start(0), start(1)]]):  # noqa: C419 (both must end)
        raise SystemExit(f"a site has failed; see the logs in {Path.cwd()}")
    sites = [[*map(json.loads, Path(f"{n}.memory").read_text().splitlines())] for n in range(2)]
    print_table(
        [
            {
                "step": step,
                "seconds": f"{sites[0][step - 1]['time'] - sites[0][step - 2]['time']:.1f}",
            }
            | {
                f"node {node}, MB {title}": f"{rows[step - 1][field]:,.0f}"
                for node, rows in enumerate(sites)
                for title, field in (("now", "VmRSS"), ("at most", "VmHWM"))
            }
            for step in range(4, STEPS + 1, 4)
        ]
    )
    changes = len(Path("0/members.jsonl").read_text().splitlines()) - 1
    print(f"\nThe members changed {changes} times.")
