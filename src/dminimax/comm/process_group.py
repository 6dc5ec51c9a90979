"""A group on torch.distributed. Its processes start and end together, so its members are fixed."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from dminimax.comm.group import Group, Members
from dminimax.comm.masks import Masks
from dminimax.comm.placement import Placement
from dminimax.comm.processes import Processes
from dminimax.comm.registry import Part, Registry
from dminimax.comm.team import SharedTransfer
from dminimax.comm.transport import GlooTransfer, Messages, Transfer
from dminimax.errors import DminimaxError
from dminimax.graphs import Graph


class ProcessGroup(Group):
    _asks_first = True
    _of_processes: Masks | None = None

    def __init__(
        self, processes: Processes, graph: Graph, procs_per_node: int, masks: bool
    ) -> None:
        super().__init__(processes, Placement(graph.size, processes.count, procs_per_node), masks)
        self.members = Members(range(graph.size), graph, self.placement, processes.rank)
        if (key := self.mask_key) and processes.count > 1:
            publics = processes.gather(key.public)
            self._of_processes = Masks(key, publics, "sums")
            if key.public in (seats := publics[::procs_per_node]):
                self._masks = Masks(key, seats, "relays")

    def exchange(self, tag: int, receives: Messages, *, lingers: bool = False) -> Transfer:
        device = receives[0][1].device  # W is doubly stochastic, so whoever sends receives too
        transport = self._transports[device]
        transport = transport.through_host() if lingers else transport
        if self.placement.procs_per_node > 1 and (team := self.team(device, tag)):
            return SharedTransfer(team, transport, receives)
        return transport.open(tag, receives)

    def _hop(self, tag: int, receives: Messages) -> Transfer:
        return GlooTransfer(self.processes, tag, receives)

    def sum(self, tensor: Tensor) -> Tensor:
        masks, add_up = self._of_processes, self.processes.sum
        return masks.total(tensor, add_up) if masks else add_up(tensor)

    def register(self, state: Registry, step: Callable[[], int], model_bytes: int) -> None:
        def check(saved: Mapping[str, Any]) -> None:
            if not saved.get("site", {}).get("is_exact", True):
                raise DminimaxError("the state was saved while a peer was away, so it needs peers")

        state.parts.append(Part(dict, lambda _: None, is_shared=False, check=check))

    def table_at_first(self, rows: Tensor) -> Tensor | None:
        """The others send their rows, and wait for no answer."""
        sizes = [len(self.placement.hosted(rank)) for rank in range(self.processes.count)]
        table = self.processes.send_to_first(rows.to("cpu", torch.float64).contiguous(), sizes)
        return None if table is None else table.unflatten(0, (self.placement.nodes, -1)).mean(1)


class Alone(ProcessGroup):
    """The nodes of a group's own processes, or of one: what is left of it when it is broken."""

    def __init__(self, group: Group, *, one_process: bool = False) -> None:
        processes = Processes(group.processes.timeout, alone=True) if one_process else None
        Group.__init__(self, processes or group.processes, group.placement, masks=False)
        self.hosted = group.hosted
        self.members = replace(group.members, nodes=group.hosted)

    def metrics(self) -> dict[str, float]:
        return {"live_nodes": len(self.hosted)}
