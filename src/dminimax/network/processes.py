"""The processes of a run, and the collectives for start-up, evaluation and checkpoints."""

import io
import socket
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, cast

import torch
import torch.distributed as dist
from torch import Tensor

from dminimax.errors import DminimaxError, LostContact, first_difference
from dminimax.network.joining import join, launched, set_timeout
from dminimax.network.roll_call import EVERYONE, RollCall

SETUP_SECONDS = 300.0  # hosts load their data at different speeds
LONGEST_TIMEOUT = 1e7


class Processes:
    """Every wait here ends within `timeout` seconds, with the name of who went silent."""

    def __init__(self, timeout: float) -> None:
        self.rank, self.count = launched()
        self.timeout = timeout
        self.hosts = [socket.gethostname()]
        self.name_of: Callable[[int], str] = lambda rank: f"rank {rank}"
        self.failed = False
        if self.count == 1:
            return
        self._world = join(timeout)
        self._world.networks += 1
        self.group = self._world.group
        self.store = dist.PrefixStore(f"dminimax/{self._world.networks}", self._world.store)
        self._answer_seconds = min(3.0, timeout / 4)
        self._set_timeout(timeout)
        self._roll_call = RollCall(self.store, self.rank, self.count, self._answer_seconds)
        self.hosts = self.gather(self.hosts[0])

    def __enter__(self) -> "Processes":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def describe(self, rank: int) -> str:
        host = f" on host {self.hosts[rank]}" if len(self.hosts) == self.count else ""
        return self.name_of(rank) + host

    def gather(self, value: Any) -> list[Any]:
        """Every process's value, in rank order. Values are tensors and plain containers."""
        if self.count == 1:
            return [value]
        written = io.BytesIO()
        torch.save(value, written)
        message = torch.frombuffer(written.getbuffer(), dtype=torch.uint8)
        sizes = self._all_gather(torch.tensor(len(message)))
        padded = torch.nn.functional.pad(message, (0, int(max(sizes)) - len(message)))
        return [
            torch.load(io.BytesIO(received[:size].numpy().tobytes()), weights_only=True)
            for received, size in zip(self._all_gather(padded), sizes, strict=True)
        ]

    def sum(self, tensor: Tensor) -> Tensor:
        """The sum over processes. The argument may be overwritten."""
        return self._on_host(tensor, lambda t: dist.all_reduce(t, group=self.group, async_op=True))

    def from_first(self, tensor: Tensor) -> Tensor:
        """Rank 0's tensor. The argument may be overwritten."""
        return self._on_host(tensor, lambda t: dist.broadcast(t, 0, self.group, async_op=True))

    @contextmanager
    def together(self) -> Iterator[None]:
        """Raise on every rank what any rank raises inside, so that none is left waiting."""
        try:
            yield
        except LostContact:
            raise
        except DminimaxError as error:
            self._raise_first(self.gather(str(error)), error)
        else:
            self._raise_first(self.gather(None), None)

    @contextmanager
    def apart(self) -> Iterator[None]:
        """What one rank raises inside leaves the others waiting, so the group is given up."""
        try:
            yield
        except Exception as error:
            if self.count == 1:
                raise
            self.failed = True
            if isinstance(error, LostContact) or not isinstance(error, DminimaxError):
                raise
            raise LostContact(f"{self.describe(self.rank)}: {error}") from error

    @contextmanager
    def allowing(self, seconds: float) -> Iterator[None]:
        """Wait at least this long inside."""
        self._set_timeout(max(seconds, self.timeout))
        yield
        self._set_timeout(self.timeout)

    def require_agreement(self, facts: Mapping[str, Any]) -> None:
        """gloo aborts or corrupts when messages do not match, so ranks compare notes first."""
        first, *others = self.gather(dict(facts))
        for rank, theirs in enumerate(others, start=1):
            if difference := first_difference(first, theirs):
                key, ours, its = difference
                raise DminimaxError(
                    f"ranks disagree on {key}: rank 0 has {ours}, but rank {rank} has {its}"
                )

    def wait(self, work: dist.Work, peer: int) -> None:
        self._roll_call.waiting_for = peer
        try:
            work.wait(self._patience)
        except RuntimeError as error:
            raise self.failure(peer, error) from error
        self._roll_call.progressed()

    def failure(self, peer: int, error: RuntimeError) -> LostContact:
        self.failed = True
        self._roll_call.waiting_for = peer
        return LostContact(self._roll_call.verdict(self.describe, str(error)))

    def nccl_group(self, device: torch.device) -> dist.ProcessGroup:
        if self._world.nccl is None:
            torch.cuda.set_device(device)
            group = dist.new_group(backend="nccl", timeout=self._patience)
            self._world.nccl = cast(dist.ProcessGroup, group)
            # NCCL's first call needs every rank, which a round of gossip may not have.
            dist.all_reduce(torch.zeros(1, device=device), group=self._world.nccl)
        return self._world.nccl

    def close(self) -> None:
        if self.count > 1:
            self._roll_call.close()

    def _set_timeout(self, seconds: float) -> None:
        if self.count > 1:
            self._patience = timedelta(seconds=seconds - self._answer_seconds)
            set_timeout(timedelta(seconds=seconds), self.group)

    def _raise_first(self, messages: list[str | None], own: DminimaxError | None) -> None:
        if own is not None and len(set(messages)) == 1:
            raise own
        for rank, message in enumerate(messages):
            if message is not None:
                raise DminimaxError(f"{self.describe(rank)}: {message}") from own

    def _all_gather(self, tensor: Tensor) -> list[Tensor]:
        gathered = [torch.empty_like(tensor) for _ in range(self.count)]
        self.wait(dist.all_gather(gathered, tensor, self.group, async_op=True), EVERYONE)
        return gathered

    def _on_host(self, tensor: Tensor, collective: Callable[[Tensor], Any]) -> Tensor:
        if self.count == 1 or tensor.numel() == 0:
            return tensor
        on_host = tensor.cpu().contiguous()
        self.wait(collective(on_host), EVERYONE)
        return on_host.to(tensor.device)
