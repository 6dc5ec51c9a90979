"""Point-to-point messages between processes: all that a training step uses.

Messages carry no tags, as NCCL has none: all ranks post them in the same order.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

import torch
import torch.distributed as dist
from torch import Tensor

from dminimax.network.processes import Processes

Messages = Sequence[tuple[int, Tensor]]


class Transfer(Protocol):
    """One exchange with the neighbours. It must be kept, sent once, and waited for once."""

    def send(self, sends: Messages) -> None: ...
    def wait(self) -> None: ...


Transport = Callable[[Messages], Transfer]
"""Opens a transfer, given where to put what arrives."""


class GlooTransfer:
    """gloo sends nothing until the receiver has said that it is ready, so we say it at once."""

    def __init__(self, processes: Processes, receives: Messages) -> None:
        self._processes = processes
        self._works: list[tuple[int, dist.Work]] = []
        self._post(processes.group.recv, receives)

    def send(self, sends: Messages) -> None:
        self._post(self._processes.group.send, sends)

    def wait(self) -> None:
        for peer, work in self._works:
            self._processes.wait(work, peer)

    def _post(self, operation: Callable[..., dist.Work], messages: Messages) -> None:
        for peer, tensor in messages:
            try:
                self._works.append((peer, operation([tensor], peer, 0)))
            except RuntimeError as error:
                raise self._processes.failure(peer, error) from error


class StagedTransfer(GlooTransfer):
    """gloo through pinned memory, for processes that share a GPU, which NCCL refuses."""

    def __init__(self, processes: Processes, receives: Messages) -> None:
        self._targets = [target for _, target in receives]
        self._inbox = [(peer, _on_host(target)) for peer, target in receives]
        super().__init__(processes, self._inbox)

    def send(self, sends: Messages) -> None:
        super().send([(peer, _on_host(tensor).copy_(tensor)) for peer, tensor in sends])

    def wait(self) -> None:
        super().wait()
        for target, (_, arrived) in zip(self._targets, self._inbox, strict=True):
            target.copy_(arrived, non_blocking=True)


class NcclTransfer:
    """NCCL deadlocks unless the receives and the sends go in one batch."""

    def __init__(self, processes: Processes, group: dist.ProcessGroup, receives: Messages) -> None:
        self._processes, self._group, self._receives = processes, group, receives
        self._works: list[dist.Work] = []

    def send(self, sends: Messages) -> None:
        batch = [
            dist.P2POp(operation, tensor, peer, self._group)
            for operation, messages in ((dist.irecv, self._receives), (dist.isend, sends))
            for peer, tensor in messages
        ]
        try:
            self._works = dist.batch_isend_irecv(batch)
        except RuntimeError as error:
            raise self._processes.failure([*self._receives, *sends][0][0], error) from error

    def wait(self) -> None:
        for work in self._works:
            work.wait()  # orders the streams, and leaves the host free


def choose_transport(processes: Processes, device: torch.device) -> Transport:
    """A collective: NCCL when every process has a GPU of its own, else gloo."""
    gpu = str(torch.cuda.get_device_properties(device).uuid) if device.type == "cuda" else None
    gpus = processes.gather(gpu)
    if len(gpus) > 1 and all(gpus) and len(set(gpus)) == len(gpus) and dist.is_nccl_available():
        return partial(NcclTransfer, processes, processes.nccl_group(device))
    return partial(GlooTransfer if device.type == "cpu" else StagedTransfer, processes)


def _on_host(like: Tensor) -> Tensor:
    # torch caches pinned memory, so only the first rounds allocate.
    return torch.empty(like.shape, dtype=like.dtype, pin_memory=like.is_cuda)
