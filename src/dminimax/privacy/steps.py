"""`dminimax.Privacy`: private steps in a loop of one's own."""

import atexit
import os
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only
from torch.utils.data import default_collate

from dminimax.errors import DminimaxError
from dminimax.optim.minimax import Minimax
from dminimax.privacy import entropy, gradients
from dminimax.privacy.budget import Budget
from dminimax.privacy.options import CLIP_NORM, DELTA, Delta, Epsilon
from dminimax.settings.options import Count, Positive, checked


class Privacy:
    """Takes an optimizer's steps so that they are (ε, δ)-differentially private for each row.

    Args:
        optimizer: with one node on this process.
        loss: a module that holds both players, and whose `forward(batch)` is the loss. If it has
            `batchable = True`, the rows go through it together, under vmap.
        data: this node's Dataset. Its rows are drawn here, as the accountant assumes.
        rows: the number of rows over all nodes.
        batch_size: the mean number of rows that a node draws.
        steps: the most steps that will be taken.
        folder: where the ε that is spent is kept, so that a restart cannot spend it again.
    """

    @checked
    def __init__(
        self,
        optimizer: Minimax,
        loss: nn.Module,
        data: Any,
        *,
        epsilon: Epsilon,
        rows: Count,
        batch_size: Count,
        steps: Count,
        folder: str | os.PathLike[str],
        delta: Delta = DELTA,
        clip_norm: Positive = CLIP_NORM,
    ) -> None:
        self._optimizer, self._loss, self._data = optimizer, loss, data
        self._clip_norm, self._batch_size, engine = clip_norm, batch_size, optimizer._engine
        network = engine.network
        if len(network.hosted) > 1 or network.procs_per_node > 1:
            raise DminimaxError("Privacy takes one node on one process; dminimax.train takes more")
        gradients.require_fit(loss, engine.method)
        rate = min(1.0, network.nodes * batch_size / rows)
        terms = {"epsilon": epsilon, "delta": delta, "rate": rate, "steps": steps}
        network.group.agree("privacy", terms | {"clip_norm": clip_norm})
        self._budget = budget = Budget(Path(folder), network.hosted, epsilon, delta)
        budget.plan = budget.plan or budget.planned(rate, steps)
        if not terms.items() <= budget.plan.items():
            raise DminimaxError(f"{folder} is of a run with another epsilon, delta, rate or steps")
        atexit.register(budget.write)

    @property
    def epsilon(self) -> float:
        """As spent so far."""
        return self._budget.epsilon

    @property
    def is_spent(self) -> bool:
        """Loop on this. After a crash it is true before the optimizer has taken `steps` steps."""
        self._budget.catch_up([(0.0, self._optimizer.steps)])
        return self._budget.is_spent

    def step(self) -> Tensor:
        """Draw, clip, add noise, and step. Returns the rows' mean loss, which is not private."""
        engine, budget = self._optimizer._engine, self._budget
        while engine.group.is_broken:  # the share of the noise depends on who takes the step
            engine.sync()
        budget.catch_up([(0.0, self._optimizer.steps)])
        budget.spend()
        share = gradients.noise_share(engine.network, engine, self._clip_norm, is_apart=True)
        device = engine.param_groups[0]["params"][0].device

        def read(rows: Any) -> Any:
            batch = default_collate([self._data[row] for row in rows.tolist()])
            return tree_map_only(Tensor, lambda each: each.to(device), batch)

        sums, loss = gradients.noisy_sum(
            self._loss,
            read,
            entropy.poisson_sample(len(self._data), budget.plan["rate"]),
            self._clip_norm,
            share * budget.plan["sigma"] * self._clip_norm,
            at_once=getattr(self._loss, "batchable", False),
        )
        for parameter in (p for group in engine.param_groups for p in group["params"]):
            if parameter.requires_grad and parameter not in sums:
                raise DminimaxError(
                    "the module given as loss must hold all that the optimizer trains"
                )
        with torch.no_grad():
            for parameter, total in sums.items():
                parameter.grad = total / self._batch_size
        self._optimizer.step()
        return loss[0]
