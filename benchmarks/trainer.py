"""The step of `dminimax train`, logging included, against that of a bare loop."""

import argparse
import statistics
import tempfile
import time
from functools import partial
from typing import ClassVar

import torch

import dminimax as dm
from benchmarks import command, hosts, workload
from benchmarks.contenders import gossip
from benchmarks.tables import print_table, with_spread

WARM_UP_STEPS, TIMED_STEPS = 5, 50  # the timed ones hold one log, at the default log_every
STEPS = WARM_UP_STEPS + TIMED_STEPS + 1


class Clocked(workload.Workload):
    """Notes when each step begins, so that both loops are timed alike and from within."""

    starts: ClassVar[list[float]] = []

    def loss(self, batch: workload.Batch) -> torch.Tensor:
        if self.training:
            self.starts.append(time.perf_counter())
        return super().loss(batch)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--procs", type=int, default=4)
    parser.add_argument("--repeats", type=int, default=7, help="runs of each loop")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        times = hosts.launch(partial(race, options.repeats, folder), options.procs, "loopback")
    bare = statistics.median(times["bare loop"])
    print_table(
        [
            {"loop": name, "ms a step": with_spread(ms)}
            | {"of the bare loop": f"{statistics.median(ms) / bare:.3f}"}
            for name, ms in times.items()
        ]
    )


def race(repeats: int, folder: str, _: torch.device) -> dict[str, list[float]]:
    times: dict[str, list[float]] = {"bare loop": [], "trainer": []}
    for repeat in range(repeats):
        loops = {"bare loop": bare_loop, "trainer": partial(trainer, f"{folder}/{repeat}")}
        for name, loop in loops.items():
            Clocked.starts.clear()
            loop()
            assert len(Clocked.starts) == STEPS
            seconds = Clocked.starts[-1] - Clocked.starts[WARM_UP_STEPS]
            times[name].append(1000 * hosts.over_ranks(seconds, torch.max) / TIMED_STEPS)
    return times


def bare_loop() -> None:
    data = workload.noise()
    step = gossip(Clocked(), dm.methods.dadast(0.1, 0.1), "one_peer")
    for _ in range(STEPS):
        step(workload.draw(data))


def trainer(out: str) -> None:
    command.train(
        *(f"problem._target_={__name__}.Clocked", "data._target_=benchmarks.workload.noise"),
        *("graph=one_peer", "method.lr_x=0.1", "method.lr_y=0.1"),
        *(f"steps={STEPS}", "gradient_samples=0", f"out={out}"),
    )


if __name__ == "__main__":
    main()
