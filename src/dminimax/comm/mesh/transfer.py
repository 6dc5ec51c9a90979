"""Exchanges between sites. The messages' peers are places in `nodes`."""

import time
from collections.abc import Sequence

import torch
from torch import Tensor

from dminimax.comm.mesh.driver import Driver, Sent
from dminimax.comm.mesh.values import bytes_of
from dminimax.comm.processes import Processes
from dminimax.comm.transport import Messages, Missed


class MeshHop:
    """On the site's first process, which has the driver. On the others it does nothing."""

    def __init__(
        self,
        driver: Driver | None,
        processes: Processes,
        nodes: Sequence[int],
        tag: str,
        receives: Messages,
    ) -> None:
        self._driver, self._processes, self._nodes, self._tag = driver, processes, nodes, tag
        self._targets = [target for _, target in receives]
        self._inbox = [t if t.is_cpu else torch.empty_like(t, device="cpu") for t in self._targets]
        self._sent: list[Sent] = []
        self._expected = [
            driver.expect(nodes[place], tag, bytes_of(tensor))
            for (place, _), tensor in zip(receives, self._inbox, strict=True)
            if driver is not None
        ]

    def send(self, sends: Messages) -> None:
        if (driver := self._driver) is not None:
            self._sent = [driver.send(self._nodes[to], self._tag, [bytes_of(t)]) for to, t in sends]

    def wait(self) -> None:
        if self._take_in():
            raise Missed

    def _take_in(self) -> list[Tensor]:
        """Returns those of the inbox that have not come."""
        missed = []
        if (driver := self._driver) is not None:
            started = time.perf_counter()
            for route, tensor in zip(self._expected, self._inbox, strict=True):
                has_come, early = driver.take(route)
                if early is not None:
                    bytes_of(tensor)[:] = early.numpy().data
                elif not has_come:
                    missed.append(tensor)
            driver.flush(self._sent)
            self._processes.waited += time.perf_counter() - started
        return missed


class MeshTransfer(MeshHop):
    """Of gossip. The first process passes what comes on to the others.

    A message that is missed is replaced by the site's own, so its weight returns to the site.
    """

    def send(self, sends: Messages) -> None:
        """All of them are the one hosted row."""
        if self._driver is not None:
            self._own = sends[0][1].cpu()
            super().send([(to, self._own) for to, _ in sends])

    def wait(self) -> None:
        for tensor in self._take_in():
            tensor.copy_(self._own)
        for target, arrived in zip(self._targets, self._inbox, strict=True):
            if self._processes.count > 1:
                arrived = self._processes.from_first(arrived)
            if arrived is not target:
                target.copy_(arrived)
