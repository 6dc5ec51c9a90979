"""Measuring the averaged model. Everything here is a collective, called inside `averaged()`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from dminimax.data.samples import Samples
from dminimax.errors import DminimaxError
from dminimax.network import Network
from dminimax.problem import Problem
from dminimax.sets import project_rows
from dminimax.settings.randomness import seed_globals
from dminimax.training.nodes import Nodes

_TEST_BATCHES_IN_TRAINING_BATCHES = 4  # with no backward pass, this many fit in the same memory


class Evaluator:
    def __init__(self, nodes: Nodes, network: Network) -> None:
        self._nodes, self._network = nodes, network
        self._job, self._problem = nodes.job, nodes.first
        self._batch_size = _TEST_BATCHES_IN_TRAINING_BATCHES * self._job.settings.batch_size

    def prepare(self) -> None:
        shards, processes = self._job.shards, self._network.processes
        seed_globals(self._job.settings.seed, "prepare")
        with processes.sharing_errors():
            if shards is None:
                self._problem.prepare([], total=_unchanged)
            elif shards.pooled_train is not None:
                self._problem.prepare(self._batches([shards.pooled_train]), total=_unchanged)
            else:
                self._problem.prepare(self._batches(shards.train.values()), total=processes.sum)

    def position(self) -> dict[str, float]:
        """Where the players are, if each is one number, and ‖∇Φ‖² if the problem knows it."""
        players = self._nodes.trained()
        metrics = {}
        if all(sum(p.numel() for p in player) <= 1 for player in players.values()):
            metrics = {f"{name}_mean": ps[0].item() for name, ps in players.items() if ps}
        with torch.no_grad():
            phi_gradient = self._problem.phi_gradient()
        if phi_gradient is not None:
            metrics["grad_phi_norm_sq"] = _norm_sq(phi_gradient)
        return metrics

    def stationarity(self) -> dict[str, float]:
        """The global objective's gradient. Under a constraint, the residual z − P(z ∓ ∇f)."""
        shards = self._job.shards
        if shards is not None and not self._job.settings.gradient_samples:
            return {}
        self._nodes.clear_gradients()
        with self._buffers_kept():
            if shards is None:
                self._nodes.backward_exact()
            else:
                for node, samples in shards.train.items():
                    self._backward_over(node, samples)
        players = self._nodes.trained()
        norms = {"y": 0.0}
        names = list(filter(players.get, "xy"))
        gradients = self._network.means([self._nodes.summed_gradient(n)[None] for n in names])
        for name, gradient in zip(names, gradients, strict=True):
            if (projection := self._job.projections[name]) is not None:
                point = torch.cat([parameter.detach().flatten() for parameter in players[name]])
                stepped = point + gradient if name == "y" else point - gradient
                project_rows(projection, stepped[None], key=f"project_{name}")
                gradient = stepped - point
            norms[name] = _norm_sq(gradient)
        return {"grad_norm_sq": norms["x"] + norms["y"], "grad_x_norm_sq": norms["x"]}

    def test(self) -> dict[str, float]:
        """The problem's own metrics. Only rank 0's result is complete."""
        with self._testing():
            if type(self._problem).evaluate is Problem.evaluate:
                metrics = self._from_tallies()
            else:
                metrics = self._from_evaluate()
        return _as_numbers(metrics)

    def samples(self) -> Tensor | None:
        with self._testing():
            return self._problem.samples()

    def _backward_over(self, node: int, samples: Samples) -> None:
        settings = self._job.settings
        count = min(len(samples), max(2, settings.gradient_samples // self._network.nodes))
        size = settings.batch_size
        while 1 < size < count and count % size == 1:  # batch norm refuses a batch of one
            size += 1
        seed_globals(settings.seed, "metrics", node)
        for batch in samples.batches(size, limit=count):
            self._nodes.backward_node(node, self._nodes.place(batch), share=len(batch[0]) / count)

    def _from_tallies(self) -> Mapping[str, Any]:
        shards = self._job.shards
        sums: dict[str, Tensor] = {}
        for node in self._nodes.problems:
            seed_globals(self._job.settings.seed, "test", node)
            tally = self._problem.tally(self._batches([shards.test[node]] if shards else []))
            for name, value in tally.items():
                value = torch.as_tensor(value).to(self._job.device, torch.float64, copy=True)
                sums[name] = sums[name] + value if name in sums else value
        sums = {name: self._network.processes.sum(sums[name]) for name in sorted(sums)}
        seed_globals(self._job.settings.seed, "test")
        return self._problem.summarize(sums) if sums and self._network.rank == 0 else {}

    def _from_evaluate(self) -> Mapping[str, Any]:
        shards = self._job.shards
        if shards is None or shards.pooled_test is not None:
            seed_globals(self._job.settings.seed, "test")
            batches = self._batches([shards.pooled_test] if shards and shards.pooled_test else [])
            return self._problem.evaluate(batches) if self._network.rank == 0 else {}
        # The samples must stay on their nodes, so the nodes' results are averaged by sample count.
        own = []
        for node, samples in shards.test.items():
            if len(samples):
                seed_globals(self._job.settings.seed, "test", node)
                result = self._problem.evaluate(self._batches([samples]))
                own.append((len(samples), _as_numbers(result)))
        results = [result for results in self._network.processes.gather(own) for result in results]
        metrics = {}
        for name in dict.fromkeys(name for _, result in results for name in result):
            pairs = [(count, result[name]) for count, result in results if name in result]
            metrics[name] = sum(n * value for n, value in pairs) / sum(n for n, _ in pairs)
        return metrics

    def _batches(self, parts: Iterable[Samples]) -> "_PlacedBatches":
        return _PlacedBatches([part.batches(self._batch_size) for part in parts], self._nodes)

    @contextmanager
    def _testing(self) -> Iterator[None]:
        modes = [(module, module.training) for module in self._problem.modules()]
        self._problem.eval()
        try:
            with torch.no_grad(), self._buffers_kept():
                yield
        finally:
            for module, training in modes:
                module.training = training

    @contextmanager
    def _buffers_kept(self) -> Iterator[None]:
        """Measuring must change neither the averaged buffers nor the course of the run."""
        problems = [] if self._problem.batchable else self._nodes.problems.values()
        saved = [
            (module, name, buffer.clone())
            for problem in problems
            for module in problem.modules()
            for name, buffer in module.named_buffers(recurse=False)
        ]
        yield
        for module, name, value in saved:
            getattr(module, name).data.copy_(value)


class _PlacedBatches:
    """Batches on the run's device, which can be gone through more than once."""

    def __init__(self, parts: Sequence[Iterable[Sequence[Tensor]]], nodes: Nodes) -> None:
        self._parts, self._nodes = parts, nodes

    def __iter__(self) -> Iterator[tuple[Tensor, ...]]:
        return (self._nodes.place(batch) for part in self._parts for batch in part)


def _unchanged(tensor: Tensor) -> Tensor:
    return tensor


def _norm_sq(vector: Tensor) -> float:
    return torch.linalg.vector_norm(vector, dtype=torch.float64).square().item()


def _as_numbers(metrics: Mapping[str, Any]) -> dict[str, float]:
    try:
        return {str(name): float(value) for name, value in metrics.items()}
    except (AttributeError, RuntimeError, TypeError, ValueError) as error:
        raise DminimaxError(
            f"a problem's evaluate must return a dict of numbers, not {metrics!r:.200}"
        ) from error
