"""The nodes of a graph, placed on the processes of a run."""

import atexit
import os
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor

from dminimax.errors import (
    DminimaxError,
    OptionError,
    check_choice,
    check_count,
    check_flag,
    check_number,
)
from dminimax.graphs import Graph
from dminimax.methods.workspace import Kind
from dminimax.network.channel import Channel, DelayedChannel, OverlappedChannel
from dminimax.network.lanes import make_lanes
from dminimax.network.placement import Placement
from dminimax.network.plan import Plan
from dminimax.network.processes import LONGEST_TIMEOUT, Processes
from dminimax.network.transport import Transport, choose_transport

WIRES = ("exact", "bfloat16", "int8")


class Network:
    """Joins torchrun's process group, making it if need be, and places the graph's nodes on it.

    Args:
        graph: who talks to whom. A graph without a size gets one node per process.
        timeout: seconds to wait for a neighbour before naming it as lost.
        wire: "exact", or "bfloat16" or "int8" for a half or a quarter of float32's bytes.
        overlap: send while the next gradient is computed. Each step then takes effect one
            move late: z ← W(z + the previous step).
        gossip_rounds: rounds of mixing in each exchange.
        local_steps: steps from one exchange to the next.

    Attributes:
        nodes: the number of nodes in the whole network.
        hosted: the ids of this process's nodes.
        rank, procs: this process's rank, and the number of processes.
    """

    def __init__(
        self,
        graph: Graph,
        *,
        timeout: float = 300.0,
        wire: str = "exact",
        overlap: bool = False,
        gossip_rounds: int = 1,
        local_steps: int = 1,
    ) -> None:
        if not isinstance(graph, Graph):
            raise DminimaxError(f"Network takes a graph from dminimax.graphs, not {graph!r}")
        check_number("timeout", timeout, above=0, below=LONGEST_TIMEOUT)
        check_gossip(wire, overlap, gossip_rounds, local_steps)
        self.wire, self.overlap = wire, overlap
        self.gossip_rounds, self.local_steps = gossip_rounds, local_steps
        self._in_flight: list[Channel] = []

        self.processes = Processes(timeout)
        atexit.register(self.close)
        self.rank, self.procs = self.processes.rank, self.processes.count
        with self.processes.together():
            self.nodes: int = graph.n or self.procs
            self.graph = graph if graph.n else graph.sized(self.nodes)
        self.processes.require_agreement(self.settings())
        self._placement = Placement(self.nodes, self.procs)
        self.processes.name_of = self._placement.name
        self.hosted = self._placement.hosted(self.rank)
        self._transports: dict[torch.device, Transport] = {}
        self._cached_plan = lru_cache(maxsize=256 if self.graph.period else 32)(self._make_plan)

    @property
    def device(self) -> torch.device:
        """The GPU of this process's local rank, shared if there are too few, else the CPU."""
        return local_device()

    def close(self) -> None:
        """Wait for messages in flight. It runs by itself at exit."""
        atexit.unregister(self.close)
        try:
            while self._in_flight and not self.processes.failed:
                self._in_flight.pop().settle()
        finally:
            self.processes.close()

    # What follows serves the optimizer and the trainer, and is not public.

    def settings(self) -> dict[str, Any]:
        return {
            "nodes": self.nodes,
            "graph": self.graph.name,
            "graph's weights": self.graph.fingerprint,
            "wire": self.wire,
            "overlap": self.overlap,
            "gossip_rounds": self.gossip_rounds,
            "local_steps": self.local_steps,
        }

    def mean(self, rows: Tensor) -> Tensor:
        """The mean over all nodes of a tensor with a row for each hosted node. A collective."""
        total = rows.sum(0, dtype=torch.promote_types(rows.dtype, torch.float32))
        return self.processes.sum(total).div_(self.nodes)

    def table(self, rows: Tensor) -> Tensor:
        """All nodes' rows of a small tensor, in float64 on the CPU. A collective."""
        table = torch.zeros(self.nodes, *rows.shape[1:], dtype=torch.float64)
        table[self.hosted.start : self.hosted.stop] = rows
        return self.processes.sum(table)

    def channel(
        self,
        tensor: Tensor,
        blocks: Sequence[slice],
        kind: Kind,
        *,
        every: int = 1,
        project: Callable[[], object] | None = None,
    ) -> Channel:
        if tensor.device not in self._transports:
            self._transports[tensor.device] = choose_transport(self.processes, tensor.device)
        wire = self.wire if self.nodes > 1 else "exact"
        delayed = self.overlap and kind == "player"
        sent = tensor.clone() if delayed else tensor
        lanes, state = make_lanes(sent, blocks, kind, wire, self._transports[tensor.device])
        make: Callable[..., Channel] = OverlappedChannel if self.overlap else Channel
        if delayed:
            make, state["outgoing"] = partial(DelayedChannel, [tensor[:, b] for b in blocks]), sent
        channel = make(
            lanes,
            plan_of=self._plan,
            every=every * self.local_steps,
            rounds=self.gossip_rounds,
            project=project,
            state=state,
        )
        if self.overlap:
            self._in_flight.append(channel)  # dropping a posted message would lose it
        return channel

    def _plan(self, round_: int) -> Plan:
        return self._cached_plan(round_ % self.graph.period if self.graph.period else round_)

    def _make_plan(self, round_: int) -> Plan:
        return Plan(self.graph.links(round_), self._placement, self.rank)


def check_gossip(wire: str, overlap: bool, gossip_rounds: int, local_steps: int) -> None:
    check_choice("wire", wire, WIRES)
    check_flag("overlap", overlap)
    check_count("gossip_rounds", gossip_rounds)
    check_count("local_steps", local_steps)
    if overlap and gossip_rounds > 1:
        raise OptionError("overlap hides one round only, so it cannot go with gossip_rounds")


def local_device() -> torch.device:
    if not torch.cuda.is_available():
        return torch.device("cpu")
    return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())
