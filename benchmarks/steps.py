"""The step times of compute alone, DDP, decent-dp and dminimax, side by side."""

import argparse
import ctypes
import itertools
import re
import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
import torch.distributed as dist

from benchmarks import hosts, workload
from benchmarks.contenders import DECENT_TOPOLOGIES, Contender, compute, line_up
from benchmarks.tables import print_table, with_spread

WARM_UP_STEPS = 4  # DDP rebuilds its buckets in the third
LEAD_IN_STEPS = 2  # untimed, so that overlapping contenders are timed with a full pipeline
PEERS = ("DDP", "DDP float16", "decent-dp")


def main() -> None:
    options = _parse()
    if "gigabit" in options.links:
        hosts.isolate(max(options.procs))
    torch.optim.SGD([torch.zeros(1)])  # its imports take seconds, which the forks then share
    for link, procs, graph, family in itertools.product(
        options.links, options.procs, options.graphs, options.families
    ):
        print(
            f"\n{link}, {procs} processes, {graph}, {family}, width {options.width}\n", flush=True
        )
        contenders = line_up(family, graph, options.buckets)
        chosen = {name: each for name, each in contenders.items() if re.search(options.only, name)}
        print_table(_rows(hosts.launch(partial(race, chosen, options), procs, link), link))


def race(
    contenders: dict[str, Contender], options: argparse.Namespace, device: torch.device
) -> dict[str, dict]:
    """Blocks of steps, a contender at a time and round after round, so that drift hits all."""
    data = torch.utils.data.TensorDataset(*(t.to(device) for t in workload.noise().tensors))

    def prepare(contender: Contender) -> Callable[[int], None]:
        step = contender(workload.Workload(width=options.width).to(device))

        def run(steps: int) -> None:
            for _ in range(steps):
                step(workload.draw(data))

        run(WARM_UP_STEPS)
        return run

    prepare(compute)  # what BLAS allocates once belongs to no contender
    runs, results = {}, {}
    for name, contender in contenders.items():
        runs[name], peak = _with_peak_memory(partial(prepare, contender), device)
        results[name] = {"memory": hosts.over_ranks(peak, torch.max), "ms": [], "bytes": []}
    for _ in range(options.repeats):
        for name, run in runs.items():
            seconds, sent = _block(run, options.steps, device)
            results[name]["ms"].append(1000 * hosts.over_ranks(seconds, torch.max))
            results[name]["bytes"].append(hosts.over_ranks(sent, torch.mean))
    return results


def _block(run: Callable[[int], None], steps: int, device: torch.device) -> tuple[float, float]:
    """The seconds and the bytes of a step."""
    before = hosts.bytes_sent()
    dist.barrier()
    run(LEAD_IN_STEPS)
    started = workload.clock(device)
    run(steps)
    seconds = workload.clock(device) - started
    return seconds / steps, (hosts.bytes_sent() - before) / (LEAD_IN_STEPS + steps)


def _with_peak_memory(action: Callable, device: torch.device) -> tuple[Callable, int]:
    """Its result, and the most bytes that it added to this process or to its GPU."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        return action(), torch.cuda.max_memory_allocated() - before
    ctypes.CDLL(None).malloc_trim(0)  # or memory that others freed would be reused unseen
    Path("/proc/self/clear_refs").write_text("5")  # resets VmHWM
    before = hosts.memory("RssAnon")
    return action(), hosts.memory("VmHWM") - hosts.memory("RssFile") - before


def _rows(results: dict[str, dict], link: str) -> list[dict[str, str]]:
    """A peer appears once, with its fastest bucket size."""
    medians = {name: statistics.median(result["ms"]) for name, result in results.items()}
    fastest = {name.partition(",")[0]: name for name in sorted(medians, key=medians.get)[::-1]}
    return [
        {"contender": name, "ms a step": with_spread(result["ms"])}
        | {f"of {p}": f"{medians[name] / medians[fastest[p]]:.2f}" for p in PEERS if p in fastest}
        # NCCL passes no network interface on its way between GPUs.
        | ({} if link == "cuda" else {"MB sent": f"{statistics.mean(result['bytes']) / 1e6:.2f}"})
        | {"peak MB": f"{result['memory'] / 1e6:.0f}"}
        for name, result in results.items()
        if name in fastest.values()
    ]


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--links", nargs="+", choices=hosts.LINKS, help="all, cuda if each process has a GPU")
    add("--families", nargs="+", choices=["sgd", "adam"], default=["sgd", "adam"])
    add("--graphs", nargs="+", choices=list(DECENT_TOPOLOGIES), default=["one_peer"])
    add("--procs", nargs="+", type=int, default=[4], help="each a power of two, as decent-dp needs")
    add("--width", type=int, default=workload.WIDTH, help="of the MLP; 3940 is ten times the size")
    add("--buckets", nargs="+", type=int, default=[4, 25], help="sizes for the peers to try, in MB")
    add("--only", default="", help="a regular expression for the contenders to run")
    add("--steps", type=int, default=10, help="in a block")
    add("--repeats", type=int, default=5, help="blocks for each contender")
    options = parser.parse_args()
    has_gpus = torch.cuda.device_count() >= max(options.procs)
    options.links = options.links or [link for link in hosts.LINKS if link != "cuda" or has_gpus]
    return options


if __name__ == "__main__":
    main()
