"""One task's study: the target, and every contender tuned in the same way."""

import itertools
import math
import re
import statistics
from functools import cached_property
from pathlib import Path
from typing import Any

from benchmarks.slow_links import counting, tasks
from benchmarks.slow_links.contenders import OUR_LOCAL_STEPS, OURS
from benchmarks.slow_links.records import Records

NODES, LINK = 4, "wide-area"
Options = dict[str, Any]

# For each option, where the search starts and the values along which it walks.
_PERIOD = {"period": (32, (8, 16, 32, 64, 128, 256))}
_OUTER_LR = {"outer_lr": (0.7, (0.35, 0.7, 1.0))}
KNOBS: dict[str, dict[str, tuple[Any, tuple[Any, ...]]]] = {
    OURS: {
        "accumulate": (4, (1, 2, 4, 8, 16)),
        "rank": (32, ("auto", 16, 32, 64)),
        "delay": (0, (0, 1)),
    },
    OUR_LOCAL_STEPS: _PERIOD | {"outer_momentum": (0.0, (0.0, 0.5, 0.7))},
    "DDP float16": {"accumulate": (8, (1, 2, 4, 8, 16, 32))},
    "post-local SGD": _PERIOD | {"warmup": (0, (0, 32))},
    "DiLoCo": _PERIOD | _OUTER_LR,
    "Streaming DiLoCo": _PERIOD | _OUTER_LR,
}
_TIMED = ("accumulate", "rank", "delay", "period", "masks")
# An exchange of theirs takes longer than the float16 hook's and gains no more.
_ONLY_TIMED = [("DDP", {}), ("DDP PowerSGD", {"rank": 4}), ("no exchange", {})]
_ONLY_TIMED += [(OURS, {"masks": masks}) for masks in (True, False)]


def timed_variants(only: str) -> list[tuple[str, Options]]:
    variants = []
    for name, knobs in KNOBS.items():
        keys = [key for key in knobs if key in _TIMED]
        for values in itertools.product(*(knobs[key][1] for key in keys)):
            variants.append((name, dict(zip(keys, values, strict=True))))
    return [each for each in variants + _ONLY_TIMED if re.search(only, in_words(*each))]


def in_words(name: str, options: Options) -> str:
    return ", ".join([name, *(f"{key} {value}" for key, value in options.items())])


class Study:
    """What `records` lacks is measured when it is asked for, except the times."""

    def __init__(
        self, name: str, root: Path, records: Records, seed: int, given: Options | None
    ) -> None:
        self.name, self.task, self.records = name, tasks.TASKS[name], records
        self._root, self._seed, self._given = root, seed, given
        self.defaults = {"lr": self.task.lr, "accumulate": 1, "rank": "auto", "delay": 0}

    @property
    def data(self) -> tasks.Data:
        return tasks.load(self.name, self._root)

    @cached_property
    def targets(self) -> dict[str, float]:
        end = self.end("DDP", "label")
        return {name: score - self.task.margin for name, score in end.items()}

    def run(self, name: str, split: str, options: Options, nodes: int = NODES) -> dict[str, Any]:
        where = {"task": self.name, "split": split, "nodes": nodes, "seed": self._seed}
        return where | {"contender": name, "options": options}

    def end(self, name: str, split: str, nodes: int = NODES) -> dict[str, float]:
        """The scores after all the steps, with nothing tuned."""
        key = (run := self.run(name, split, {"lr": self.task.lr}, nodes)) | {"measure": "end"}
        found = self.records.find(key)
        return (
            found or self.records.add(key, counting.count(run, self.data, {}, self.task.steps))
        )["final"]

    def count(self, *arguments: Any, most_steps: float = math.inf) -> dict[str, Any]:
        """It gives up once it is past `most_steps` and short of the validation target."""
        key = (run := self.run(*arguments)) | {"measure": "steps"}
        found, most_steps = self.records.find(key), int(min(most_steps, self.task.steps))
        if found and ("validation" in found["reached"] or found["steps"] >= most_steps):
            return found
        return self.records.add(key, counting.count(run, self.data, self.targets, most_steps))

    def timing_key(self, name: str, options: Options, link: str) -> dict[str, Any]:
        timed = {key: value for key, value in options.items() if key in _TIMED}
        return {"task": self.name, "link": link, "contender": name, "options": timed}

    def timing(self, name: str, options: Options, link: str = LINK) -> dict[str, Any]:
        if found := self.records.find(self.timing_key(name, options, link)):
            return found
        raise SystemExit(f"time the steps of {name} on {self.name} first")

    def seconds(self, name: str, options: Options, steps: float) -> float:
        """A step of the warm-up is one of DDP."""
        own, ddp = (
            statistics.mean(self.timing(*each)["ms"]) for each in ((name, options), ("DDP", {}))
        )
        return (steps * own + options.get("warmup", 0) * (ddp - own)) / 1000

    def tuned(self, split: str, name: str) -> Options:
        """Each option in turn moves for as long as that reaches the validation target sooner, or
        else ends nearer to it. A run that never reaches the test target counts as reaching neither.
        If one has, all options have a second turn."""
        if self._given:
            return self._given

        def cost(options: Options, to_beat: float) -> tuple[float, float]:
            start, one = (self.seconds(name, options, steps) for steps in (0, 1))
            result = self.count(name, split, options, most_steps=(to_beat - start) / (one - start))
            steps = result["reached"]["validation"] if len(result["reached"]) == 2 else math.inf
            return self.seconds(name, options, steps), -result["final"]["validation"]

        rates = tuple(self.task.lr * 2.0**power for power in range(-3, 5))
        knobs = {"lr": (self.task.lr, rates)} | KNOBS[name]
        best = {key: start for key, (start, _) in knobs.items()}
        if "period" in best and split == "label" and self.name != "mnist":
            best["period"] = 8  # where MNIST's searches ended, which spares the way there
        if name == OURS and self.name.startswith("text"):
            best = self.defaults  # where DDP's search ended: larger batches only slow this model
        least = cost(best, math.inf)
        for turn, key in itertools.product(range(2), knobs):
            if turn and least[0] == math.inf:
                break
            values, start = knobs[key][1], best[key]
            place = values.index(start)
            for onward in (values[place + 1 :], values[:place][::-1]):
                for value in onward:
                    if (tried := cost(best | {key: value}, least[0])) >= least:
                        break
                    best, least = best | {key: value}, tried
                if best[key] != start:
                    break
        return best
