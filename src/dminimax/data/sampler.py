"""Training batches as a pure function of (seed, node, index)."""

import itertools
import math
import os
import signal
import sys
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from torch.utils.data import DataLoader, Dataset

from dminimax.data.samples import Samples
from dminimax.data.shards import Shards
from dminimax.errors import DminimaxError
from dminimax.settings.options import Count, Natural, checked
from dminimax.settings.randomness import derive_seed

Workers = Annotated[Natural, Field(le=256)]
Batch = Any
_SHORTEST_BLOCK = 4096  # a small shard shuffles many epochs at once, so that draws stay cheap


class Sampler:
    """Draws a batch for each hosted node. Every epoch of a shard has a new order.

    Where the data is streamed, `workers` DataLoader processes read ahead. With `as_items`, a
    batch is a list of samples, for a problem's own `collate`. With `part=(i, k)`, it is the i-th
    part of a batch k times the size.
    """

    @checked
    def __init__(
        self,
        shards: Shards,
        *,
        batch_size: Count,
        seed: int,
        workers: Workers = 0,
        as_items: bool = False,
        part: tuple[int, int] = (0, 1),
    ) -> None:
        self._draws = _Draws(shards.train, batch_size, seed, as_items, part)
        self._workers = workers if any(own.streamed for own in shards.train.values()) else 0
        self._ahead: Iterator[list[Batch] | DminimaxError] | None = None
        self._next_index = 0

    def draw(self, index: int) -> list[Batch]:
        """The `index`-th batch of each hosted node, of exactly `batch_size` samples."""
        drawn = self._prefetched(index) if self._workers else self._draws[index]
        if isinstance(drawn, DminimaxError):
            raise drawn
        return drawn

    def close(self) -> None:
        """Stop the workers."""
        self._ahead = None  # a DataLoader's iterator joins its workers when it is dropped

    def _prefetched(self, index: int) -> list[Batch] | DminimaxError:
        if self._ahead is None or index != self._next_index:
            self.close()
            loader = DataLoader(
                self._draws,
                batch_size=None,
                sampler=itertools.count(index),
                num_workers=self._workers,
                collate_fn=_unchanged,
                worker_init_fn=_outlast_stop_requests,
                generator=torch.Generator(),  # or starting would advance the global one
            )
            self._ahead = iter(loader)
        self._next_index = index + 1
        return next(self._ahead)


@dataclass
class _Draws(Dataset):
    """Each node's endless sequence of shuffled epochs, cut into batches."""

    by_node: dict[int, Samples]
    size: int
    seed: int
    as_items: bool
    part: tuple[int, int]
    _latest: dict[int, tuple[int, np.ndarray]] = field(default_factory=dict)

    def __getitem__(self, index: int) -> list[Batch] | DminimaxError:
        place, parts = self.part
        try:
            return [self._batch(node, index * parts + place) for node in self.by_node]
        except DminimaxError as error:
            return error  # raised in a worker, its message would come wrapped in a traceback

    def _batch(self, node: int, index: int) -> Batch:
        samples = self.by_node[node]
        epochs = math.ceil(_SHORTEST_BLOCK / len(samples))
        block, start = divmod(index * self.size, epochs * len(samples))
        indices = self._order(node, block, epochs)[start : start + self.size]
        while missing := self.size - len(indices):
            block += 1
            indices = np.concatenate([indices, self._order(node, block, epochs)[:missing]])
        read = samples.items if self.as_items else samples.take
        return read(indices, key=(self.seed, "batches", node, index))

    def _order(self, node: int, block: int, epochs: int) -> np.ndarray:
        if node not in self._latest or self._latest[node][0] != block:
            rng = np.random.default_rng(derive_seed(self.seed, "batches", node, block))
            rows = np.tile(np.arange(len(self.by_node[node])), (epochs, 1))
            self._latest[node] = block, rng.permuted(rows, axis=1).ravel()
        return self._latest[node][1]


def _unchanged(drawn: object) -> object:
    return drawn


def _outlast_stop_requests(worker: int) -> None:
    """torchrun signals the whole group, and Slurm every process, but a stop still needs batches."""
    os.setpgrp()
    for number in (signal.SIGUSR1, signal.SIGUSR2, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    if sys.platform == "linux":
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        threading.Thread(target=_end_at_sigterm_from, args=[os.getppid()], daemon=True).start()


def _end_at_sigterm_from(parent: int) -> None:
    while signal.sigwaitinfo([signal.SIGTERM]).si_pid != parent:
        pass
    os._exit(0)
