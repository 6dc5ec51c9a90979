"""Running a problem, written for one node, for all the nodes of a process."""

import contextlib
import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from dminimax.data.census import MEMBERS_FACTS
from dminimax.data.sampler import Sampler
from dminimax.errors import DminimaxError
from dminimax.network import Network
from dminimax.optim.backward import backward_into
from dminimax.optim.engine import Engine
from dminimax.optim.players import Players
from dminimax.problem import Problem
from dminimax.settings.randomness import seed_globals
from dminimax.training.constants import carry_over
from dminimax.training.feed import Feed
from dminimax.training.job import Job

Loss = Tensor | tuple[Tensor, Tensor]
Parameters = dict[str, list[Tensor]]


class HostedProblems:
    """Takes the hosted nodes in turn. Each draw of each node has randomness of its own.

    Attributes:
        members: the nodes whose problem this is, unless they are the first ones.
        facts: the `MEMBERS_FACTS` of those nodes.
    """

    def __init__(self, job: Job) -> None:
        self.job, self.problems, self.first = job, job.problems, job.first
        self.parameters = {node: players_of(problem) for node, problem in self.problems.items()}
        self.draws = 0
        self.members: list[int] | None = None
        dtype = getattr(torch, job.settings.dtype)
        self.feeds = {node: Feed(each, job.device, dtype) for node, each in self.problems.items()}
        self.facts = {key: job.shards.everybody[key] for key in MEMBERS_FACTS} if job.shards else {}
        self._weights = {
            node: job.weight(node, job.graph.size, self.facts) for node in self.problems
        }
        self._takes_players = "players" in inspect.signature(self.first.loss).parameters
        self._sampler = None
        if job.shards is not None:
            self._sampler = Sampler(
                job.shards,
                batch_size=job.settings.batch_size,
                seed=job.settings.seed,
                workers=job.settings.loader_workers,
                as_items=self.first.collate is not None,
                part=(job.place, job.settings.procs_per_node),
            )
        self._drawn: dict[int, Sequence[Any]] = {}  # the nodes' batches, by the draw's number

    def make_engine(self, network: Network) -> Engine:
        given = {name: [getattr(p, name, None) for p in self.problems.values()] for name in "xy"}
        players = Players.of(given, self.job.method, len(self.problems))
        return Engine(players, self.job.method, network, self.job.projections)

    def follow(self, members: Sequence[int] | None, facts: dict[str, Any]) -> None:
        """Make the problem that of these nodes: their weights, and their classes and groups."""
        job, earlier, present = self.job, self.facts, list(members or range(self.job.graph.size))
        self.members, self.facts = None if present == [*range(job.graph.size)] else present, facts
        self._weights = {node: job.weight(node, len(present), facts) for node in self.problems}
        for node, problem in self.problems.items() if job.follows_members else ():
            try:
                if facts != earlier:
                    carry_over(problem, job.builder(node, earlier), job.builder(node, facts))
            except DminimaxError as error:
                raise DminimaxError(f"the nodes {present} have no such problem: {error}") from error

    def backward(self, players: str, same_sample: bool) -> Tensor:
        """Put these players' gradients on the next sample in `.grad`; returns the nodes' losses."""
        count = self.job.settings.accumulate
        if not same_sample:
            self._drawn = {self.draws + k + 1: self._draw(self.draws + k) for k in range(count)}
            self.draws += count
        losses = [self._backward(draw, players, 1 / count) for draw in self._drawn]
        return losses[0] if count == 1 else torch.stack(losses).mean(0)

    def check_first_batch(self) -> None:
        """So that data which cannot be collated is named before the run begins."""
        for node, samples in list(self.job.shards.train.items())[:1] if self.job.shards else ():
            size = self.job.settings.batch_size
            list(self.feeds[node].batches([samples], size, limit=size))

    @torch.no_grad()
    def after_step(self, step: int) -> None:
        if type(self.first).after_step is not Problem.after_step:
            for node, problem in self.problems.items():
                seed_globals(self.job.settings.seed, "after", node, step)
                problem.after_step(step)

    def backward_exact(self) -> None:
        """The noiseless gradients of a problem without data."""
        for node in self.problems:
            seed_globals(self.job.settings.seed, "metrics", node)
            self.backward_node(node, None)

    def backward_node(
        self, node: int, batch: Any, players: str = "xy", share: float = 1.0
    ) -> Tensor:
        with self._autocast():
            loss = self.problems[node](batch, **self._keywords(players))
        return differentiate(loss, self.parameters[node], players, share * self._weights[node])

    def trained(self) -> Parameters:
        """Of the first hosted node."""
        players = next(iter(self.parameters.values()))
        return {name: [p for p in own if p.requires_grad] for name, own in players.items()}

    def clear_gradients(self) -> None:
        for problem in self.problems.values():
            problem.zero_grad()

    def summed_gradient(self, name: str) -> Tensor:
        """The sum over hosted nodes of a player's `.grad`, as a vector."""
        pieces = zip(*(parameters[name] for parameters in self.parameters.values()), strict=True)
        trained = [copies for copies in pieces if copies[0].requires_grad]
        return torch.cat(
            [sum(map(gradient_of, c[1:]), gradient_of(c[0])).flatten() for c in trained]
        )

    def close(self) -> None:
        if self._sampler is not None:
            self._sampler.close()

    def _draw(self, index: int) -> list[Any]:
        batches = self._sampler.draw(index) if self._sampler is not None else []
        for row, (node, drawn) in enumerate(zip(self.problems, batches, strict=False)):
            if self.first.collate is not None:
                seed_globals(self.job.settings.seed, "collate", node, self._own(index))
            batches[row] = self.feeds[node].place(drawn)
        return batches

    def _backward(self, draw: int, players: str, share: float) -> Tensor:
        losses = [
            self.backward_node(node, self._batch(draw, row, node), players, share)
            for row, node in enumerate(self.problems)
        ]
        return torch.hstack(losses)

    def _batch(self, draw: int, row: int, node: int) -> Any:
        seed_globals(*self._key(draw, node))
        return self._drawn[draw][row] if self._drawn[draw] else self.problems[node].noise()

    def _key(self, draw: int, node: int) -> tuple[int | str, ...]:
        return self.job.settings.seed, "draw", node, self._own(draw)

    def _own(self, draw: int) -> int:
        """A node's processes take its random streams in turn."""
        return draw * self.job.settings.procs_per_node + self.job.place

    def _keywords(self, players: str) -> dict[str, str]:
        return {"players": players} if self._takes_players else {}

    def _autocast(self) -> Any:
        if not self.job.settings.autocast:
            return contextlib.nullcontext()
        caches = not self.job.settings.cuda_graph  # a graph would keep the cast of old weights
        return torch.autocast(self.job.device.type, torch.bfloat16, cache_enabled=caches)


def players_of(problem: Problem) -> Parameters:
    """Frozen parameters too, since the problem may unfreeze them."""

    def parameters(side: nn.Module | Tensor | None) -> list[Any]:
        return (
            [side]
            if isinstance(side, Tensor)
            else list(side.parameters() if side is not None else ())
        )

    return {name: parameters(getattr(problem, name, None)) for name in "xy"}


def differentiate(
    loss: Loss,
    parameters: Parameters,
    players: str,
    weight: float | Tensor,
    *,
    per_node: bool = False,
) -> Tensor:
    """y ascends its gradient, so a loss of its own enters with the sign turned."""
    if isinstance(loss, tuple | list) and len(loss) == 2:
        signed = {"x": (loss[0], weight), "y": (loss[1], -weight)}
        passes = [(*signed[name], name) for name in players]
    else:
        passes = [(loss, weight, players)]
    for turn, (value, factor, names) in enumerate(passes, start=1):
        inputs = [p for name in names for p in parameters[name] if p.requires_grad]
        others = [p for name in parameters if name not in names for p in parameters[name]]
        count = len(parameters["x"][0]) if per_node else 1
        if not isinstance(value, Tensor) or value.numel() != count:
            found = f"shape {list(value.shape)}" if isinstance(value, Tensor) else repr(value)
            raise DminimaxError(
                f"a problem's loss must return a scalar tensor, or a pair of them, not {found}"
            )
        if value.requires_grad and inputs:
            # Passing the factor as backward's `gradient` would make torch import sympy.
            total = (value.flatten() * factor).sum()
            backward_into(total, inputs, others, retain_graph=turn < len(passes))
    return passes[0][0].detach()


def gradient_of(parameter: Tensor) -> Tensor:
    return torch.zeros_like(parameter) if parameter.grad is None else parameter.grad.to_dense()
