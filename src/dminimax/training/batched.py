"""Running all the nodes of a process at once, under `vmap`."""

import copy
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import default_collate

from dminimax.errors import DminimaxError, OptionError
from dminimax.network import Network
from dminimax.optim.engine import Engine
from dminimax.optim.players import Players
from dminimax.problem import running_statistics
from dminimax.training.cuda_graph import CapturedBackward
from dminimax.training.hosted import HostedProblems, Loss, differentiate, gradient_of
from dminimax.training.job import Job
from dminimax.training.node_randomness import NodeRandomness, refusing_other_generators
from dminimax.training.private import PrivateProblems


def host_problems(job: Job) -> HostedProblems:
    (first, *others), batched = job.problems.values(), job.settings.batch_nodes
    if job.budget is not None:
        return PrivateProblems(job)
    if job.settings.cuda_graph:
        if job.device.type != "cuda":
            raise OptionError("cuda_graph has no effect without a GPU")
        if not (first.batchable if batched is None else batched):
            raise OptionError("cuda_graph captures the nodes' vmap, so it needs batch_nodes=true")
        return BatchedProblems(job)
    if batched is None:  # on a CPU, networks with batch norm gain nothing
        batched = first.batchable and (job.device.type == "cuda" or not running_statistics(first))
    return BatchedProblems(job) if batched and others else HostedProblems(job)


class BatchedProblems(HostedProblems):
    """It pays where each node's work is small."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._stacked, self._buffers = torch.func.stack_module_state([*self.problems.values()])
        self._players = {
            player: [
                tensor
                for name, tensor in self._stacked.items()
                if name.partition(".")[0] == player and tensor.requires_grad
            ]
            for player in "xy"
        }
        self._statistics = running_statistics(self.first)
        self._rows = torch.arange(len(self.problems), device=job.device)
        self._has_run = False
        self.follow(None, self.facts)

    def follow(self, members: Sequence[int] | None, facts: dict[str, Any]) -> None:
        super().follow(members, facts)
        weights, device = list(self._weights.values()), self.job.device
        is_even = len(set(weights)) == 1
        self._weight_column = weights[0] if is_even else torch.tensor(weights, device=device)
        self._graphs: dict[str, CapturedBackward] = {}  # they hold the earlier constants

    def make_engine(self, network: Network) -> Engine:
        players: dict[str, Any] = self._players
        if self._statistics:  # as modules, so that the optimizer saves and averages their buffers
            tensors = dict([*self.first.named_parameters(), *self.first.named_buffers()])
            twins = {id(tensors[n]): each for n, each in (self._stacked | self._buffers).items()}
            players = {name: copy.deepcopy(getattr(self.first, name, None), twins) for name in "xy"}
        given, method = {name: [each] for name, each in players.items()}, self.job.method
        stacked = Players.of(given, method, len(self.problems), stacked=True)
        engine = Engine(stacked, method, network, self.job.projections)
        for row, problem in enumerate(self.problems.values()):  # evaluation goes through these
            for name, parameter in problem.named_parameters():
                parameter.data = self._stacked[name].data[row]
            for name, buffer in problem.named_buffers():  # so do a resume and `after_step`
                buffer.data = self._buffers[name].data[row]
        return engine

    def backward_exact(self) -> None:
        self._backward_stacked("xy", 1.0, None, NodeRandomness(list, self.job.device))

    def clear_gradients(self) -> None:
        for tensor in self._stacked.values():
            tensor.grad = None
        if self.job.shards is not None:  # measuring then takes the nodes in turn
            super().clear_gradients()

    def summed_gradient(self, name: str) -> Tensor:
        if self.job.shards is not None:  # shards of unequal size were taken in turn
            return super().summed_gradient(name)
        return torch.cat([gradient_of(tensor).sum(0).flatten() for tensor in self._players[name]])

    def _backward(self, draw: int, players: str, share: float) -> Tensor:
        batch, work = self._stacked_batch(draw), partial(self._backward_stacked, players, share)
        randomness = NodeRandomness(
            lambda: [self._key(draw, n) for n in self.problems], self.job.device
        )
        if not self.job.settings.cuda_graph:
            return work(batch, randomness)
        if players not in self._graphs:
            state = [*self._stacked.values()], [*self._buffers.values()]
            self._graphs[players] = CapturedBackward(work, batch, randomness, *state)
        return self._graphs[players](batch, randomness)

    def _stacked_batch(self, draw: int) -> Any:
        if not self._drawn[draw] and self.first.noise() is None:
            return None
        batches = self._drawn[draw] or [self._batch(draw, *at) for at in enumerate(self.problems)]
        try:
            return default_collate(list(batches))
        except (RuntimeError, TypeError) as error:
            raise DminimaxError(
                f"the nodes' batches cannot be stacked for vmap; set batch_nodes=false ({error})"
            ) from error

    def _backward_stacked(
        self, players: str, share: float, batch: Any, randomness: NodeRandomness
    ) -> Tensor:
        def one_node(row: Tensor, *values: Any) -> Loss:
            own = dict(zip(tensors, values, strict=False))
            own_batch = None if batch is None else values[-1]
            # A problem without data draws in `noise`, and vmap refuses a draw in its loss.
            with randomness.of_row(row) if self.job.shards else nullcontext():
                return torch.func.functional_call(self.first, own, (own_batch,), keywords)

        keywords, tensors = self._keywords(players), self._stacked | self._buffers
        # Flat arguments, because vmap is slow to take nested ones apart.
        arguments = [*tensors.values()] + ([] if batch is None else [batch])
        fixed = {n: each._version for n, each in self._buffers.items() if n not in self._statistics}
        try:
            with self._autocast(), nullcontext() if self._has_run else refusing_other_generators():
                losses = torch.func.vmap(one_node)(self._rows, *arguments)
            for name in (n for n, version in fixed.items() if self._buffers[n]._version != version):
                raise RuntimeError(f"it changes the buffer {name}")
        except RuntimeError as error:
            raise DminimaxError(
                f"this problem's loss does not run under vmap; set batch_nodes=false ({error})"
            ) from error
        self._has_run, weights = True, share * self._weight_column
        return differentiate(losses, self._players, players, weights, per_node=True).flatten()
