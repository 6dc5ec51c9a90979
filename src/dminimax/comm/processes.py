"""The processes of a run, and the collectives for start-up, evaluation and checkpoints."""

import io
import socket
import time
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Annotated, Any, cast

import torch
import torch.distributed as dist
from pydantic import Field
from torch import Tensor

from dminimax.comm.joining import abort_nccl, join, launched, set_timeout
from dminimax.comm.roll_call import EVERYONE, RollCall
from dminimax.errors import DminimaxError, FailedElsewhere, LostContact, NoQuorum, first_difference
from dminimax.settings.options import Positive

SETUP_SECONDS = 300.0  # hosts load their data at different speeds
LONGEST_TIMEOUT = 10**7
Timeout = Annotated[Positive, Field(lt=LONGEST_TIMEOUT)]
Messages = Sequence[tuple[int, Tensor]]

# Gossip's tags are from 2²⁰ up, and a user's own are likely to be small.
_NEVER_SENT_TAG, _TO_FIRST_TAG, _FIRST_CALL_TAG = 2**19 - 2, 2**19 - 1, 2**19
_HEAD = 2**12  # bytes


class Processes:
    """Every wait here ends within `timeout` seconds, with the name of who went silent.

    One that is `alone` ignores the others that were launched with it.

    Attributes:
        keeps_errors: the others learn that a process has failed, but not its message, which may
            quote its data.
    """

    def __init__(self, timeout: float, *, alone: bool = False) -> None:
        self.rank, self.count = (0, 1) if alone else launched()
        self.timeout = timeout
        self.hosts = [socket.gethostname()]
        self.name_of: Callable[[int], str] = lambda rank: f"rank {rank}"
        self.failed = self.keeps_errors = False
        self.waited = 0.0  # seconds, for other processes
        self._deferred: DminimaxError | None = None
        if self.count == 1:
            return
        self._world = join(timeout)
        self._world.networks += 1
        self.group = self._world.group
        self.store = dist.PrefixStore(f"dminimax/{self._world.networks}", self._world.store)
        self._answer_seconds = min(3.0, timeout / 4)
        self.set_timeout(timeout)
        self.roll_call = RollCall(
            self.store,
            self.rank,
            self.count,
            self._answer_seconds,
            calls=self._world.calls,
            describe=self.describe,
            interrupt=self._interrupt,
        )
        self.note("Network()")
        self.hosts = self.gather(self.hosts[0])

    def __enter__(self) -> "Processes":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def describe(self, rank: int) -> str:
        host = f" on host {self.hosts[rank]}" if len(self.hosts) == self.count else ""
        return self.name_of(rank) + host

    def count_optimizer(self) -> int:
        """A new optimizer's number, which is the same on every rank."""
        if self.count == 1:
            return 1
        self._world.optimizers += 1
        return self._world.optimizers

    def note(self, call: str) -> None:
        """What this process is about to do, which all must."""
        if self.count > 1:
            self._world.calls.note(call)

    def gather(self, value: Any) -> list[Any]:
        """Every process's value, in rank order. Values are tensors and plain containers."""
        if self.count == 1:
            return [value]
        torch.save(value, written := io.BytesIO())
        size = torch.tensor([written.tell()], device="cpu").view(torch.uint8)
        message = torch.cat([size, torch.frombuffer(written.getbuffer(), dtype=torch.uint8)])
        # Straight to each, and most values in one go: a ring would cross a slow link many times.
        head = torch.nn.functional.pad(message[:_HEAD], (0, max(0, _HEAD - len(message))))
        heads = self._swap(head, [_HEAD] * self.count)
        ends = [8 + int(each[:8].view(torch.int64)) for each in heads]
        tails = self._swap(message[_HEAD:], [max(0, end - _HEAD) for end in ends])
        return [
            torch.load(io.BytesIO(torch.cat(parts)[8:end].numpy().tobytes()), weights_only=True)
            for *parts, end in zip(heads, tails, ends, strict=True)
        ]

    def sum(self, tensor: Tensor) -> Tensor:
        """The sum over processes. It also raises, on every rank, an error that any deferred."""
        has_error = tensor.new_full((1,), self._deferred is not None)
        totals = self.all_reduce(torch.cat([tensor.flatten(), has_error]))
        if self._deferred if self.count == 1 else totals[-1]:
            self._raise_deferred()
        return totals[:-1].view(tensor.shape)

    def all_reduce(self, tensor: Tensor, *, on_gpu: bool = False) -> Tensor:
        """The argument may be overwritten."""
        if on_gpu:
            self._shake_hands()
            dist.all_reduce(tensor, group=self.nccl)
            return tensor
        return self._on_host(tensor, lambda t: dist.all_reduce(t, group=self.group, async_op=True))

    def from_first(self, tensor: Tensor) -> Tensor:
        """Rank 0's tensor. The argument may be overwritten."""
        return self._on_host(tensor, lambda t: dist.broadcast(t, 0, self.group, async_op=True))

    def send_to_first(self, rows: Tensor, sizes: Sequence[int]) -> Tensor | None:
        """All ranks' rows on rank 0, given how many each has. The others get None."""
        if self.rank > 0:
            self._trade(_TO_FIRST_TAG, [], [(0, rows)])
            return None
        parts = [rows.new_empty(size, *rows.shape[1:]) for size in sizes[1:]]
        self._trade(_TO_FIRST_TAG, list(enumerate(parts, start=1)), [])
        return torch.cat([rows, *parts])

    @contextmanager
    def deferring_errors(self) -> Iterator[None]:
        """What this rank raises inside is raised on all by the next `sum`, at no extra cost."""
        try:
            yield
        except LostContact:
            raise
        except DminimaxError as error:
            self._deferred = self._deferred or error

    @contextmanager
    def sharing_errors(self) -> Iterator[None]:
        """Raise on every rank what any rank raises inside, so that none is left waiting."""
        with self.deferring_errors():
            yield
        self._raise_deferred()

    @contextmanager
    def aborting_on_error(self) -> Iterator[None]:
        """What one rank raises inside leaves the others waiting, so the group is given up."""
        try:
            yield
        except Exception as error:
            if self.count == 1 or isinstance(error, NoQuorum):  # which all raise at once
                raise
            self.failed = True
            if isinstance(error, LostContact) or not isinstance(error, DminimaxError):
                raise
            raise LostContact(f"{self.describe(self.rank)}: {error}") from error

    @contextmanager
    def allowing(self, seconds: float) -> Iterator[None]:
        """Wait at least this long inside."""
        earlier = self.timeout
        self.set_timeout(max(seconds, earlier))
        try:
            yield
        finally:
            if not self.failed:
                self.set_timeout(earlier)

    def set_timeout(self, seconds: float) -> None:
        self.timeout = seconds = min(seconds, LONGEST_TIMEOUT)
        if self.count > 1:
            self._patience = timedelta(seconds=seconds - self._answer_seconds)
            set_timeout(timedelta(seconds=seconds), self.group)
            if self._world.nccl is not None:  # which an earlier network may have made
                set_timeout(self._patience, self._world.nccl)

    def require_agreement(self, facts: Mapping[str, Any]) -> None:
        """gloo aborts or corrupts when messages do not match, so ranks compare notes first."""
        first, *others = self.gather(dict(facts))
        for rank, theirs in enumerate(others, start=1):
            if difference := first_difference(first, theirs):
                key, ours, its = difference
                raise DminimaxError(
                    f"ranks disagree on {key}: rank 0 has {ours}, but rank {rank} has {its}"
                )

    def send(self, tensor: Tensor, peer: int, tag: int) -> dist.Work:
        return self._post(self.group.send, tensor, peer, tag)

    def receive(self, tensor: Tensor, peer: int, tag: int) -> dist.Work:
        return self._post(self.group.recv, tensor, peer, tag)

    def wait(self, work: dist.Work, peer: int) -> None:
        self.roll_call.waiting_for, started = peer, time.perf_counter()
        try:
            work.wait(self._patience)
        except RuntimeError as error:
            raise self.failure(peer, error) from error
        self.waited += time.perf_counter() - started
        self.roll_call.waiting_for, self.roll_call.progressed = None, time.monotonic()

    def failure(self, peer: int, error: RuntimeError) -> LostContact:
        self.failed = True
        self.roll_call.waiting_for = peer
        return LostContact(self.roll_call.verdict(str(error)))

    @property
    def nccl(self) -> dist.ProcessGroup | None:
        return self._world.nccl

    def join_nccl(self, device: torch.device) -> None:
        if self._world.nccl is None:
            torch.cuda.set_device(device)
            group = dist.new_group(backend="nccl", timeout=self._patience, device_id=device)
            self._world.nccl = cast(dist.ProcessGroup, group)
            # NCCL's first call needs every rank, which a round of gossip may not have.
            dist.all_reduce(torch.zeros(1, device=device), group=self._world.nccl)

    def close(self) -> None:
        if self.count > 1:
            self.roll_call.close(orderly=not self.failed)
            if self.failed:
                abort_nccl(self._world)

    def _post(
        self, operation: Callable[..., dist.Work], tensor: Tensor, peer: int, tag: int
    ) -> dist.Work:
        try:
            return operation([tensor], peer, tag)
        except RuntimeError as error:
            raise self.failure(peer, error) from error

    def _tag_of_call(self) -> int:
        """An even one, so that the next is free too."""
        return _FIRST_CALL_TAG + zlib.crc32(self._world.calls.current.encode()) % 2**18 * 2

    def _trade(self, tag: int, receives: Messages, sends: Messages) -> None:
        works = [(self.receive(tensor, peer, tag), peer) for peer, tensor in receives]
        works += [(self.send(tensor, peer, tag), peer) for peer, tensor in sends]
        for work, peer in works:
            self.wait(work, peer)

    def _swap(self, own: Tensor, sizes: Sequence[int]) -> list[Tensor]:
        """Each rank's bytes, given how many it has."""
        others = [peer for peer in range(self.count) if peer != self.rank]
        parts = [own if p == self.rank else own.new_empty(size) for p, size in enumerate(sizes)]
        receives = [(peer, parts[peer]) for peer in others if sizes[peer]]
        self._trade(self._tag_of_call() + 1, receives, [(peer, own) for peer in others if len(own)])
        return parts

    def _shake_hands(self) -> None:
        """Collectives that do not match abort or corrupt. A byte tagged by the call only waits."""
        before, after = (self.rank - 1) % self.count, (self.rank + 1) % self.count
        received, sent = torch.zeros(2, 1, dtype=torch.uint8, device="cpu")
        self._trade(self._tag_of_call(), [(before, received)], [(after, sent)])

    def _interrupt(self) -> None:
        """gloo cannot give up a wait, but one that times out closes all of a rank's links."""
        for peer in set(range(self.count)) - {self.rank}:  # some may be closed already
            with suppress(RuntimeError):
                unused = torch.zeros(1, device="cpu")
                self.group.recv([unused], peer, _NEVER_SENT_TAG).wait(timedelta(milliseconds=1))

    def _raise_deferred(self) -> None:
        own, self._deferred = self._deferred, None
        if self.keeps_errors:
            has_failed = self.gather(own is not None)
            if any(has_failed):
                raise own or FailedElsewhere(self.describe(has_failed.index(True)))
            return
        messages = self.gather(own and str(own))
        if own is not None and len(set(messages)) == 1:
            raise own
        for rank, message in enumerate(messages):
            if message is not None:
                raise DminimaxError(f"{self.describe(rank)}: {message}") from own

    def _on_host(self, tensor: Tensor, collective: Callable[[Tensor], Any]) -> Tensor:
        if self.count == 1 or tensor.numel() == 0:
            return tensor
        self._shake_hands()
        on_host = tensor.cpu().contiguous()
        self._world.last_collective = work = collective(lent := on_host.data)
        self.wait(work, EVERYONE)
        lent.data = lent.new_empty(0)  # or the kept work holds a model's worth of memory
        return on_host.to(tensor.device)
