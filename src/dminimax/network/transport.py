"""Point-to-point messages between processes: all that a training step uses."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor

from dminimax.network.processes import Processes

Messages = Sequence[tuple[int, Tensor]]


@dataclass
class Transfer:
    """A batch in flight. It must be kept, and waited for exactly once."""

    processes: Processes
    works: list[tuple[int, dist.Work]]
    blocking: bool
    on_arrival: Callable[[], None] | None = None

    def wait(self) -> None:
        for peer, work in self.works:
            if self.blocking:
                self.processes.wait(work, peer)
            else:
                work.wait()  # NCCL: orders the streams, and leaves the host free
        if self.on_arrival is not None:
            self.on_arrival()


class Transport:
    """Messages carry no tags, as NCCL has none: all ranks post them in the same order."""

    def __init__(self, processes: Processes, nccl: dist.ProcessGroup | None = None) -> None:
        self._processes, self._nccl = processes, nccl

    def post(self, sends: Messages, receives: Messages) -> Transfer:
        group = self._nccl or self._processes.group
        batch = [dist.P2POp(dist.irecv, tensor, peer, group) for peer, tensor in receives]
        batch += [dist.P2POp(dist.isend, tensor, peer, group) for peer, tensor in sends]
        try:
            works = dist.batch_isend_irecv(batch)
        except RuntimeError as error:
            raise self._processes.failure(batch[0].peer, error) from error
        # NCCL answers a whole batch with one work.
        by_peer = [(operation.peer, work) for operation, work in zip(batch, works, strict=False)]
        return Transfer(self._processes, by_peer, blocking=self._nccl is None)


class StagedTransport(Transport):
    """gloo through pinned memory, for processes that share a GPU, which NCCL refuses."""

    def post(self, sends: Messages, receives: Messages) -> Transfer:
        outbox = [(peer, _on_host(tensor).copy_(tensor)) for peer, tensor in sends]
        inbox = [(peer, _on_host(tensor)) for peer, tensor in receives]

        def upload() -> None:
            for (_, target), (_, arrived) in zip(receives, inbox, strict=True):
                target.copy_(arrived, non_blocking=True)

        transfer = super().post(outbox, inbox)
        transfer.on_arrival = upload
        return transfer


def choose_transport(processes: Processes, device: torch.device) -> Transport:
    """A collective: NCCL when every process has a GPU of its own, else gloo."""
    gpu = str(torch.cuda.get_device_properties(device).uuid) if device.type == "cuda" else None
    gpus = processes.gather(gpu)
    if len(gpus) > 1 and all(gpus) and len(set(gpus)) == len(gpus) and dist.is_nccl_available():
        return Transport(processes, processes.nccl_group(device))
    return Transport(processes) if device.type == "cpu" else StagedTransport(processes)


def _on_host(like: Tensor) -> Tensor:
    # torch caches pinned memory, so only the first rounds allocate.
    return torch.empty(like.shape, dtype=like.dtype, pin_memory=like.is_cuda)
