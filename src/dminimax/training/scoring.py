"""A problem's own metrics on held-out samples. Everything here is a collective."""

import inspect
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from dminimax.comm.group import Group
from dminimax.data.samples import Samples
from dminimax.data.shards import Splits
from dminimax.errors import DminimaxError
from dminimax.problem import Problem, in_eval_mode
from dminimax.settings.randomness import seed_globals
from dminimax.training.feed import Feed

_TEST_BATCHES_IN_TRAINING_BATCHES = 4  # with no backward pass, this many fit in the same memory


@dataclass
class Scorer:
    """`by_node` has the hosted nodes' samples, and `pooled` all of them if every process may."""

    problem: Problem
    feed: Feed
    by_node: Mapping[int, Splits]
    pooled: Splits | None
    group: Group
    seed: int
    batch_size: int

    @property
    def test_batch_size(self) -> int:
        return _TEST_BATCHES_IN_TRAINING_BATCHES * self.batch_size

    def prepare(self, settled: dict[str, Tensor]) -> None:
        """`settled` has the totals that an earlier start has had, and gets those of this one."""
        census, turns = self.group.census, itertools.count()

        def total(tensor: Tensor) -> Tensor:
            topic = f"prepare {next(turns)}"
            settled[topic] = census.settle(
                topic, lambda: settled[topic] if topic in settled else census.sum(tensor.cpu())
            )
            return settled[topic].to(tensor, copy=True)

        seed_globals(self.seed, "prepare")
        with self.group.processes.sharing_errors():
            if self.pooled is not None or not any(self.by_node.values()):
                batches = self._batches([self.pooled or {}], "train")
                self.problem.prepare(batches, total=lambda tensor: tensor)
            else:
                batches = self._batches(self.by_node.values(), "train")
                self.problem.prepare(batches, total=total)

    def held_out(self) -> dict[str, float]:
        """On the test samples, and on those for validation. Only rank 0's result is complete."""
        metrics = self.score("test")
        if "loss" in metrics:  # the log has that name for the training loss
            metrics["test_loss"] = metrics.pop("loss")
        if any("validation" in splits for splits in self.by_node.values()):
            metrics |= {on_validation(k): value for k, value in self.score("validation").items()}
        return metrics

    def score(self, split: str) -> dict[str, float]:
        with self.testing():
            if type(self.problem).evaluate is Problem.evaluate:
                return _as_numbers(self._from_tallies(split))
            return _as_numbers(self._from_evaluate(split))

    def samples(self) -> Tensor | None:
        with self.testing():
            return self.problem.samples()

    def _from_tallies(self, split: str) -> Mapping[str, Any]:
        tally: Any = self.problem.tally
        calls: list[tuple[int, Any, dict[str, Any]]]
        if "total" in inspect.signature(tally).parameters:
            calls = [(0, self.by_node.values(), {"total": self.group.sum})]
        else:
            calls = [(node, [splits], {}) for node, splits in self.by_node.items()]
        sums: dict[str, Tensor] = {}
        for node, parts, keywords in calls:
            seed_globals(self.seed, "test", node)
            for name, value in tally(self._batches(parts, split), **keywords).items():
                value = torch.as_tensor(value).to(self.feed.device, torch.float64, copy=True)
                sums[name] = sums[name] + value if name in sums else value
        sums = {name: self.group.sum(sums[name]) for name in sorted(sums)}
        seed_globals(self.seed, "test")
        return self.problem.summarize(sums) if sums and self.group.processes.rank == 0 else {}

    def _from_evaluate(self, split: str) -> Mapping[str, Any]:
        if self.pooled is not None or not any(self.by_node.values()):
            seed_globals(self.seed, "test")
            batches = self._batches([self.pooled or {}], split)
            return self.problem.evaluate(batches) if self.group.processes.rank == 0 else {}
        # The samples must stay on their nodes, so the nodes' results are averaged by sample count.
        own = []
        for node, splits in self.by_node.items():
            if len(splits[split]):
                seed_globals(self.seed, "test", node)
                result = self.problem.evaluate(self._batches([splits], split))
                own.append((len(splits[split]), _as_numbers(result)))
        told = self.group.gather([name for _, result in own for name in result])
        names = list(dict.fromkeys(name for each in told for name in each))
        sums = torch.zeros(len(names), 2, dtype=torch.float64)
        for count, result in own:
            for name, value in result.items():
                sums[names.index(name)] += sums.new_tensor([count * value, count])
        totals = self.group.sum(sums)
        return dict(zip(names, totals[:, 0] / totals[:, 1], strict=True))

    def _batches(self, parts: Iterable[Splits], split: str) -> Iterable[Any]:
        samples: list[Samples] = [splits[split] for splits in parts if splits]
        return self.feed.batches(samples, self.test_batch_size)

    @contextmanager
    def testing(self) -> Iterator[None]:
        with in_eval_mode(self.problem), torch.no_grad(), state_kept([self.problem]):
            yield


def on_validation(metric: str) -> str:
    return f"validation_{metric.removeprefix('test_')}"


@contextmanager
def state_kept(problems: Sequence[Problem]) -> Iterator[None]:
    """Measuring must not change what a loss may write to: buffers and frozen parameters."""
    layers = problems[0].modules()
    has_state = not problems[0].batchable or any(
        getattr(m, "track_running_stats", 0) for m in layers
    )
    saved = [
        (module, name, tensor.detach().clone())
        for problem in problems
        if has_state
        for module in problem.modules()
        for name, tensor in (
            *module.named_buffers(recurse=False),
            *module.named_parameters(recurse=False),
        )
        if not (
            isinstance(tensor, nn.Parameter) and (tensor.requires_grad or problem.shares_frozen)
        )
    ]
    try:
        yield
    finally:
        for module, name, value in saved:
            getattr(module, name).data.copy_(value)


def _as_numbers(metrics: Mapping[str, Any]) -> dict[str, float]:
    try:
        return {str(name): float(value) for name, value in metrics.items()}
    except (AttributeError, RuntimeError, TypeError, ValueError) as error:
        raise DminimaxError(
            f"a problem's evaluate must return a dict of numbers, not {metrics!r:.200}"
        ) from error
