"""Training batches as a pure function of (seed, node, index)."""

import itertools
import math
import os
import signal
import sys
import threading
from collections.abc import Iterator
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
        self._draws = _Draws(
            [_Epochs(own, batch_size, seed, node, as_items) for node, own in shards.train.items()],
            part,
        )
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


class _Epochs:
    """One node's endless sequence of shuffled epochs, cut into batches."""

    def __init__(
        self, samples: Samples, batch_size: int, seed: int, node: int, as_items: bool
    ) -> None:
        self._read = samples.items if as_items else samples.take
        self._samples = samples
        self._batch_size = batch_size
        self._key = (seed, "batches", node)
        self._epochs_per_block = math.ceil(_SHORTEST_BLOCK / len(samples))
        self._latest = (-1, np.empty(0, dtype=np.int64))

    def batch(self, index: int) -> Batch:
        block_length = self._epochs_per_block * len(self._samples)
        block, start = divmod(index * self._batch_size, block_length)
        indices = self._order(block)[start : start + self._batch_size]
        while missing := self._batch_size - len(indices):
            block += 1
            indices = np.concatenate([indices, self._order(block)[:missing]])
        return self._read(indices, key=(*self._key, index))

    def _order(self, block: int) -> np.ndarray:
        if self._latest[0] != block:
            rng = np.random.default_rng(derive_seed(*self._key, block))
            epochs = np.tile(np.arange(len(self._samples)), (self._epochs_per_block, 1))
            self._latest = block, rng.permuted(epochs, axis=1).ravel()
        return self._latest[1]


class _Draws(Dataset):
    def __init__(self, nodes: list[_Epochs], part: tuple[int, int]) -> None:
        self._nodes, (self._place, self._parts) = nodes, part

    def __getitem__(self, index: int) -> list[Batch] | DminimaxError:
        try:
            return [node.batch(index * self._parts + self._place) for node in self._nodes]
        except DminimaxError as error:
            return error  # raised in a worker, its message would come wrapped in a traceback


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
