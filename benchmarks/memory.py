"""What scalar D-AdaST holds and allocates. No figure here needs an idle machine."""

import argparse
import gc
import itertools
import json
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

import dminimax as dm
from benchmarks import hosts, workload
from benchmarks.contenders import OVERLAPS, compute, gossip
from benchmarks.tables import print_table

MODES = OVERLAPS | {"links=slow": {"links": "slow"}}
CASES = [("one_peer", "exact"), ("ring", "exact"), *(("one_peer", mode) for mode in MODES)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--width", type=int, default=workload.WIDTH, help="of the MLP")
    parser.add_argument("--steps", type=int, default=10_000, help="of the long run")
    options = parser.parse_args()
    print_table(hosts.launch(partial(copies, options.width), 4, "loopback"))
    print()
    print_table(hosts.launch(partial(long_run, options.steps), 2, "loopback"))


def copies(width: int, _: torch.device) -> list[dict[str, str]]:
    """Tensor memory, as torch's allocator reports it, in multiples of the model's size."""
    batch = workload.draw(workload.noise())
    size = workload.Workload(width=width).bytes()

    def train(graph: str, mode: str) -> None:
        model = workload.Workload(width=width)
        network = dm.Network(getattr(dm.graphs, graph)(), **MODES.get(mode, {}))
        optimizer = dm.Minimax(model.x, model.y, dm.methods.dadast(0.1, 0.1), network)
        for _ in range(3):
            compute(model)(batch)
            with torch.profiler.record_function("step"):
                optimizer.step()
        network.close()  # a message that outlives the profiler crashes it

    baseline = _peak(_trace(lambda: compute(workload.Workload(width=width))(batch)))
    traces = {case: _trace(partial(train, *case)) for case in CASES}
    return [
        {
            "graph": graph,
            "mode": mode,
            "peak beyond compute alone, in models": f"{(_peak(trace) - baseline) / size:.2f}",
            "bytes allocated in step()": f"{_allocated_in_last_step(trace):,}",
        }
        for (graph, mode), trace in traces.items()
    ]


def long_run(steps: int, _: torch.device) -> list[dict[str, str]]:
    """The process's own memory at each quarter of the run, with a tiny model."""
    data, rows = workload.noise(), []
    step = gossip(workload.Workload(width=8), dm.methods.dadast(0.1, 0.1), "one_peer")
    for done in range(1, steps + 1):
        step(workload.draw(data))
        if done == 100 or done % (steps // 4) == 0:
            rows.append({"step": f"{done:,}", "MB": f"{hosts.memory('RssAnon') / 1e6:.2f}"})
    return rows


def _trace(action: Callable[[], object]) -> list[dict]:
    """The allocations, releases and steps, in order."""
    gc.collect()  # or an earlier optimizer's release would count here
    with torch.profiler.profile(profile_memory=True) as profile:
        action()
    with tempfile.TemporaryDirectory() as folder:
        profile.export_chrome_trace(f"{folder}/trace.json")
        events = json.loads(Path(folder, "trace.json").read_text())["traceEvents"]
    return sorted((e for e in events if e["name"] in ("[memory]", "step")), key=lambda e: e["ts"])


def _peak(trace: list[dict]) -> int:
    return max(itertools.accumulate(event["args"].get("Bytes", 0) for event in trace))


def _allocated_in_last_step(trace: list[dict]) -> int:
    *_, step = (event for event in trace if event["name"] == "step")
    during = (event for event in trace if 0 <= event["ts"] - step["ts"] <= step["dur"])
    return sum(max(0, event["args"].get("Bytes", 0)) for event in during)


if __name__ == "__main__":
    main()
