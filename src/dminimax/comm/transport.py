"""Point-to-point messages between processes: all that a step of gossip uses."""

import os
from typing import NamedTuple, Protocol

import torch
import torch.distributed as dist
from torch import Tensor

from dminimax.comm.processes import Messages, Processes


class Missed(Exception):
    """A message of a relayed sum will never come."""


class Transfer(Protocol):
    """One exchange with the neighbours. It must be kept, sent once, and waited for once."""

    def send(self, sends: Messages) -> None: ...
    def wait(self) -> None: ...


class GlooTransfer:
    """gloo sends nothing until the receiver has said that it is ready, so we say it at once."""

    def __init__(self, processes: Processes, tag: int, receives: Messages) -> None:
        self._processes, self._tag = processes, tag
        self._works = [(peer, processes.receive(tensor, peer, tag)) for peer, tensor in receives]

    def send(self, sends: Messages) -> None:
        self._works += [(p, self._processes.send(tensor, p, self._tag)) for p, tensor in sends]

    def wait(self) -> None:
        for peer, work in self._works:
            self._processes.wait(work, peer)


class StagedTransfer(GlooTransfer):
    """gloo through pinned memory, for processes that share a GPU, which NCCL refuses."""

    def __init__(self, processes: Processes, tag: int, receives: Messages) -> None:
        self._targets = [target for _, target in receives]
        self._inbox = [(peer, _on_host(target)) for peer, target in receives]
        super().__init__(processes, tag, self._inbox)

    def send(self, sends: Messages) -> None:
        super().send([(peer, _on_host(tensor).copy_(tensor)) for peer, tensor in sends])

    def wait(self) -> None:
        super().wait()
        for target, (_, arrived) in zip(self._targets, self._inbox, strict=True):
            target.copy_(arrived, non_blocking=True)


class NcclTransfer(GlooTransfer):
    """NCCL deadlocks unless the receives and the sends go in one batch.

    It has no tags, and matches messages by their order. So a tagged byte goes through gloo beside
    each, and a message that is not the one expected is never mixed.
    """

    def __init__(self, processes: Processes, tag: int, receives: Messages) -> None:
        super().__init__(processes, tag, _tokens(receives))
        self._receives = receives
        self._batch: list[dist.Work] = []

    def send(self, sends: Messages) -> None:
        super().send(_tokens(sends))
        operations = [
            dist.P2POp(operation, tensor, peer, self._processes.nccl)
            for operation, messages in ((dist.irecv, self._receives), (dist.isend, sends))
            for peer, tensor in messages
        ]
        try:
            self._batch = dist.batch_isend_irecv(operations) if operations else []
        except RuntimeError as error:
            raise self._processes.failure([*self._receives, *sends][0][0], error) from error

    def wait(self) -> None:
        super().wait()
        for work in self._batch:
            work.wait()  # orders the streams, and leaves the host free


class Transport(NamedTuple):
    """The way that tensors of one device travel."""

    processes: Processes
    kind: type[GlooTransfer]

    def open(self, tag: int, receives: Messages) -> Transfer:
        """Given where to put what arrives."""
        return self.kind(self.processes, tag, receives)

    def through_host(self) -> "Transport":
        """For messages that stay long in flight, behind which NCCL would queue all others."""
        return Transport(self.processes, StagedTransfer) if self.kind is NcclTransfer else self

    def all_reduce(self, tensor: Tensor) -> Tensor:
        """For the centralized baseline. The argument may be overwritten."""
        return self.processes.all_reduce(tensor, on_gpu=self.kind is NcclTransfer)


def choose_transport(processes: Processes, device: torch.device) -> Transport:
    """A collective: NCCL when every process has a GPU of its own, else gloo."""
    gpu = str(torch.cuda.get_device_properties(device).uuid) if device.type == "cuda" else None
    # NCCL takes ranks with different ids for different hosts, and then lets them share a GPU.
    gpus = processes.gather(gpu and gpu + os.environ.get("NCCL_HOSTID", ""))
    if len(gpus) > 1 and all(gpus) and len(set(gpus)) == len(gpus) and dist.is_nccl_available():
        processes.join_nccl(device)
        return Transport(processes, NcclTransfer)
    return Transport(processes, GlooTransfer if device.type == "cpu" else StagedTransfer)


def _on_host(like: Tensor) -> Tensor:
    # torch caches pinned memory, so only the first rounds allocate.
    return torch.empty(like.shape, dtype=like.dtype, pin_memory=like.is_cuda)


def _tokens(messages: Messages) -> Messages:
    return [(peer, torch.zeros(1, dtype=torch.uint8, device="cpu")) for peer, _ in messages]
