"""How long the others pause while a site is added, and while another is expelled."""

import sys
import time
from pathlib import Path

import numpy as np

from benchmarks.peers import fleets
from benchmarks.tables import print_table
from dminimax.comm.mesh.identity import Identity

_OPEN, _NEWCOMER, _EXPELLED, _PATIENCE = (0, 1), 5, 2, 120


class Keyed(fleets.Fleet):
    def __init__(self, words: list[str]) -> None:
        super().__init__(words)
        self._names = [Identity.create(Path(f"{n}.key")).fingerprint for n in range(fleets.SITES)]

    def relist(self, nodes: list[int]) -> None:
        addresses = {node: f"10.0.0.{node + 1}:7000" for node in _OPEN}
        lines = [f"{addresses.get(node, '-')} {self._names[node]}\n" for node in nodes]
        Path("peers.txt").write_text("".join(lines))

    def start(self, node: int) -> None:
        command = ("ip", "netns", "exec", f"host{node}", sys.executable, "-m", "dminimax", "train")
        self._spawn(
            node, *command, *self.words, "peers=peers.txt", f"key={node}.key", f"out={node}"
        )

    def wait_for_steps(self, node: int, count: int) -> None:
        goal, end = len(fleets.stamps(node)) + count, time.time() + _PATIENCE
        while len(fleets.stamps(node)) < goal:
            if time.time() > end:
                raise SystemExit(f"node {node} stands still; see the logs in {Path.cwd()}")
            time.sleep(0.5)


def measure(data_root: Path) -> None:
    words = [
        word for word in fleets.task(data_root, 10**6) if not word.startswith(("nodes", "par"))
    ]
    stayers = [node for node in range(fleets.SITES) if node not in (_NEWCOMER, _EXPELLED)]
    with Keyed([*words, "partition=local", "links=slow"]) as fleet:
        fleet.relist([*range(_NEWCOMER)])
        for node in range(_NEWCOMER):
            fleet.start(node)
        fleet.wait_for_steps(0, 30)
        times = [time.time()]
        fleet.wait_for_steps(0, 60)
        times.append(time.time())
        fleet.relist([*range(fleets.SITES)])
        fleet.start(_NEWCOMER)
        fleet.wait_for_steps(_NEWCOMER, 30)
        times.append(time.time())
        fleet.relist([*stayers, _NEWCOMER])
        fleet.processes[_EXPELLED].wait(_PATIENCE)
        fleet.wait_for_steps(0, 30)
        times.append(time.time())
    ends, rows = [fleets.stamps(node)[:, 0] for node in stayers], []
    for event, start, stop in zip(("none", "added", "expelled"), times, times[1:], strict=False):
        longest = max(np.diff(own)[(own[1:] > start) & (own[1:] <= stop)].max() for own in ends)
        rows.append({"event": event, "the others' longest step, s": f"{longest:.2f}"})
    print_table(rows)
