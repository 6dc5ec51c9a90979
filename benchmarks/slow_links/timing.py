"""Times with a process for each node, over the shaped links."""

import itertools
import time
from typing import Any

import torch
import torch.distributed as dist

from benchmarks import hosts
from benchmarks.slow_links import contenders, counting, tasks

Variant = tuple[str, dict[str, Any]]
_REPEATS = 2


def step_times(
    task: tasks.Task, data: tasks.Data, variants: list[Variant], _: torch.device
) -> list[dict[str, Any]]:
    """Blocks of steps, a variant at a time and round after round, so that drift hits all."""
    rank, batches = dist.get_rank(), data.batches("iid", dist.get_world_size(), task.batch, 0)

    def take(step: Any, steps: int) -> None:
        for drawn in itertools.islice(batches, steps):
            step([drawn[rank]])

    steps = [contenders.start(name, [task.model()], **options).step for name, options in variants]
    results: list[dict[str, Any]] = [{"ms": []} for _ in variants]
    for repeat, (step, variant, result) in itertools.product(
        range(_REPEATS), list(zip(steps, variants, results, strict=True))
    ):
        lead_in, block = _block(*variant)
        take(step, lead_in * (1 if repeat else 3))  # so that a pipeline is timed when it is full
        started = time.perf_counter()
        take(step, block)
        seconds = hosts.over_ranks(time.perf_counter() - started, torch.max)
        result["ms"].append(seconds * 1e3 / block)
        if (
            repeat == 0
            and variant[1].get("accumulate", 1) == 1
            and variant[1].get("period", 32) == 32
        ):
            before = hosts.bytes_sent()
            take(step, block)
            result["bytes"] = hosts.over_ranks(hosts.bytes_sent() - before, torch.max) / block
    return results


def race(
    run: dict[str, Any],
    data: tasks.Data,
    target: float,
    first_test: int,
    launched: float,
    _: torch.device,
) -> dict[str, Any]:
    """One real run to the target. The clock never stops, so tests begin at the counted step."""
    model, training = counting.start(run, hosted=1)
    examiner, task = counting.Examiner(data.held_out["test"]), tasks.TASKS[run["task"]]
    for step in counting.steps_of(training, run, data):
        if step == task.steps or (step >= first_test and step % task.test_every == 0):
            with training.tested():
                score = target - 1 if dist.get_rank() else examiner.score(model, target)
            if hosts.over_ranks(score, torch.max) >= target:
                return {"steps": step, "seconds": time.time() - launched}
    return {"steps": None, "seconds": time.time() - launched}


def _block(name: str, options: dict[str, Any]) -> tuple[int, int]:
    """The untimed and the timed steps, which are whole cycles of the variant's exchanges."""
    cycle = options.get("accumulate", 1)
    if name.startswith("DDP"):
        return cycle, 2 * cycle
    if "period" in options:
        return 2 if name in ("DiLoCo", "post-local SGD") else 16, max(options["period"], 16)
    return cycle * (1 + options.get("delay", 0)), max(16, 6 * cycle)
