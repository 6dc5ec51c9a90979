"""The nodes' gradients under `privacy.epsilon`."""

import secrets
from functools import partial

import torch
from torch import Tensor

from dminimax.errors import DminimaxError, OptionError
from dminimax.network import Network
from dminimax.optim.engine import Engine
from dminimax.privacy import entropy, gradients
from dminimax.problem import Problem
from dminimax.training.hosted import HostedProblems
from dminimax.training.job import Job


class PrivateProblems(HostedProblems):
    """Every row of the network is drawn at the same rate, so a node counts by its size."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        gradients.require_fit(self.first, job.method)
        if not job.settings.steps:
            raise OptionError("privacy.epsilon has no effect with steps=0")
        if type(self.first).prepare is not Problem.prepare:
            raise DminimaxError(
                f"{type(self.first).__name__} reads the data in prepare, where no noise hides it, "
                "so it cannot go with privacy.epsilon"
            )
        for key in (key for key in ("batch_nodes", "cuda_graph") if getattr(job.settings, key)):
            raise OptionError(
                f"{key} has no effect with privacy.epsilon, whose batches vary in size"
            )

    def make_engine(self, network: Network) -> Engine:
        self._engine = super().make_engine(network)
        return self._engine

    def backward(self, players: str, same_sample: bool) -> Tensor:
        job, settings, clip_norm = self.job, self.job.settings, self.job.privacy.clip_norm
        assert job.budget is not None and job.shards is not None
        job.budget.spend()
        share = gradients.noise_share(job.network, self._engine, clip_norm, is_apart=job.is_apart)
        losses = []
        for node, samples in job.shards.train.items():
            problem, samples = (
                self.problems[node],
                samples.share(job.place, settings.procs_per_node),
            )
            with self._autocast():
                sums, loss = gradients.noisy_sum(
                    problem,
                    partial(self.feeds[node].read, samples, key=(secrets.randbits(128),)),
                    entropy.poisson_sample(len(samples), job.budget.plan["rate"]),
                    clip_norm,
                    share * job.budget.plan["sigma"] * clip_norm,
                    at_once=problem.batchable and problem.collate is None,
                    **self._keywords(players),
                )
            for parameter, total in sums.items():
                parameter.grad = total / (settings.batch_size * settings.accumulate)
            losses.append(loss)
        return torch.cat(losses)
