"""The trainer's step on `quadratic`, with all the nodes of a ring in one process."""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

import torch

from benchmarks import command
from benchmarks.tables import print_table, with_spread

CASES = [(100, False, 10), (100, True, 200), (1000, True, 100)]  # nodes, batched, timed steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5, help="runs of each case")
    repeats = parser.parse_args().repeats
    torch.set_num_threads(1)
    times = list(zip(*([step_ms(*case) for case in CASES] for _ in range(repeats)), strict=True))
    unit = statistics.median(times[1])
    print_table(
        [
            {
                "nodes": nodes,
                "batch_nodes": str(batched).lower(),
                "ms a step": with_spread(runs, 2),
                "of 100 batched nodes": f"{statistics.median(runs) / unit:.1f}",
            }
            for (nodes, batched, _), runs in zip(CASES, times, strict=True)
        ]
    )


def step_ms(nodes: int, batched: bool, steps: int) -> float:
    """By the run's own `seconds`, after as many steps again to warm up."""
    with tempfile.TemporaryDirectory() as out:
        command.train(
            *("problem=quadratic", "graph=ring", f"nodes={nodes}", f"batch_nodes={batched}"),
            *(f"steps={2 * steps}", f"log_every={steps}", "eval_every=0", f"out={out}"),
        )
        _, warm, last = map(json.loads, Path(out, "metrics.jsonl").read_text().splitlines())
    return 1000 * (last["seconds"] - warm["seconds"]) / steps


if __name__ == "__main__":
    main()
