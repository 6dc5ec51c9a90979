"""The steps to a target score. They do not depend on the link, so one process counts them."""

import copy
import math
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist

import dminimax as dm
from benchmarks.slow_links import contenders
from benchmarks.slow_links.tasks import TASKS, Data
from benchmarks.workload import Batch

_CHUNK = 250


class Examiner:
    """Tells whether a model has reached the target, and stops as soon as it cannot have."""

    def __init__(self, samples: Batch) -> None:
        self._inputs, self._labels = samples
        self._missed = torch.zeros(len(self._labels))

    @torch.no_grad()
    def score(self, model: dm.Problem, least: float = -math.inf) -> float:
        """Exact if it is at least `least`. The samples that were missed before go first."""
        if self._labels.ndim > 1:
            chunks = zip(self._inputs.split(32), self._labels.split(32), strict=True)
            return -torch.stack([model(chunk) for chunk in chunks]).mean().nan_to_num(99).item()
        accuracy, errors = 1.0, 0
        for chunk in self._missed.argsort(descending=True, stable=True).split(_CHUNK):
            is_wrong = model.x(self._inputs[chunk]).argmax(1) != self._labels[chunk]
            self._missed[chunk] = self._missed[chunk] / 2 + is_wrong
            errors += int(is_wrong.sum())
            if (accuracy := 1 - errors / len(self._labels)) < least:
                break
        return accuracy


def start(run: dict[str, Any], hosted: int) -> tuple[dm.Problem, contenders.Training]:
    torch.manual_seed(run["seed"])
    first = TASKS[run["task"]].model()
    models = [first, *(copy.deepcopy(first) for _ in range(hosted - 1))]
    options = {key: value for key, value in run["options"].items() if key != "lr"}
    return first, contenders.start(run["contender"], models, **options)


def steps_of(training: contenders.Training, run: dict[str, Any], data: Data) -> Iterator[int]:
    """Takes them, and yields the count after each. Across processes, each takes its own batch."""
    task, procs = TASKS[run["task"]], dist.get_world_size()
    batches = data.batches(run["split"], run["nodes"], task.batch, run["seed"])
    for step in range(task.steps):
        for group in training.groups:
            group["lr"] = run["options"]["lr"] * task.lr_factor(step)
        training.step(next(batches)[dist.get_rank() :: procs])
        yield step + 1


def count(
    run: dict[str, Any], data: Data, targets: dict[str, float], most_steps: int
) -> dict[str, Any]:
    """The first tested step at which each set is at its target; with none, run to the end."""
    task, (model, training) = TASKS[run["task"]], start(run, run["nodes"])
    examiners = {name: Examiner(samples) for name, samples in data.held_out.items()}
    reached: dict[str, int] = {}
    for step in steps_of(training, run, data):
        if step % task.test_every and step < task.steps:
            continue
        with training.tested():
            for name in targets.keys() - reached.keys():
                if examiners[name].score(model, targets[name]) >= targets[name]:
                    reached[name] = step
            is_hopeless = step >= most_steps and "validation" not in reached
            if step == task.steps or is_hopeless or (targets and len(reached) == len(targets)):
                final = {name: examiner.score(model) for name, examiner in examiners.items()}
                return {"reached": reached, "steps": step, "final": final}
    raise AssertionError
