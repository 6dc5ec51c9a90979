"""The one interface to the other nodes. Nothing above it asks what is behind it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor

from dminimax.comm.masks import MaskKey, Masks, unmasked
from dminimax.comm.placement import Placement
from dminimax.comm.processes import Processes
from dminimax.comm.registry import Registry
from dminimax.comm.relay import Relay
from dminimax.comm.routes import Route, route_over
from dminimax.comm.team import Team
from dminimax.comm.transport import Messages, Transfer, Transport, choose_transport
from dminimax.graphs import Graph


class Interrupted(BaseException):
    """A member is gone, so a sum cannot be had: `sync`, and begin the work again.

    It is no Exception, so that nothing on the way takes it for a failure, or carries on.
    """


@dataclass(frozen=True, eq=False)
class Members:
    """Who is in. The graph's node i is `nodes[i]`.

    Args:
        placement, seat: how the graph's nodes are spread over those that `exchange` can name,
            and which of those this process is.
        changes: counts up with each `sync` that has regrouped.
        is_seamless: no message was missed and nobody came or went, so sums over nodes still hold.
        absent: how many more could be members.
        parting_step: a member stops after this step, and wants the nodes' mean model first.
    """

    nodes: Sequence[int]
    graph: Graph
    placement: Placement
    seat: int
    changes: int = 0
    is_seamless: bool = True
    absent: int = 0
    parting_step: int | None = None

    @cached_property
    def route(self) -> Route:
        """For relayed sums. Where a node has several processes, the first takes its seat."""
        team, place = divmod(self.seat, share := self.placement.procs_per_node)
        if place or self.placement.procs == share:
            return Route(0, 1, [])
        ranks = self.placement.counterparts(np.array(self.graph.edges()), 0)
        return route_over(ranks // share, team, share)


class Census:
    """Before training, between all the sets of processes, whether they are members or not.

    This one is for a single set, so nothing can have been settled without it.
    """

    def __init__(self, sum_of_set: Callable[[Tensor], Tensor]) -> None:
        self._sum_of_set = sum_of_set

    def settle(self, topic: str, work: Callable[[], Any]) -> Any:
        """What `work` returns, unless some set has that already. Only it may call the others."""
        return work()

    def gather(self, value: Any) -> list[Any]:
        """Of one value for each set."""
        return [value]

    def sum(self, tensor: Tensor) -> Tensor:
        """Of a tensor for each process."""
        return self._sum_of_set(tensor)


class Group(ABC):
    """`processes` start and end together, and share a run folder. They make the same calls here.

    What is implemented here is among those processes, and a mesh extends it to the other sites.

    Attributes:
        is_broken: nothing more can be exchanged or summed until `sync`.
        history: a row for each change of the members.
        mask_key: None if sums are not masked.
    """

    members: Members
    _asks_first: ClassVar[bool]  # see `Relay`

    def __init__(self, processes: Processes, placement: Placement, masks: bool) -> None:
        self.processes, self.placement = processes, placement
        self.hosted = placement.hosted(processes.rank)
        self.census, self.is_broken = Census(self.sum), False
        self.history: list[dict[str, Any]] = []
        self.mask_key = MaskKey() if masks else None
        self._masks: Masks | None = None  # between the seats of the members' route
        self._transports: dict[torch.device, Transport] = {}

    def agree(self, topic: str, facts: Mapping[str, Any]) -> None:
        """Whoever differs in these is refused, with the difference named."""
        self.processes.require_agreement(facts)

    def note(self, call: str, detail: str = "") -> None:
        """What this node is about to do, which all members must."""
        self.processes.note(call)

    @abstractmethod
    def exchange(self, tag: int, receives: Messages, *, lingers: bool = False) -> Transfer:
        """With the neighbours, given where to put what arrives. It never raises `Interrupted`:
        the node's own message stands in for one that is missed. It `lingers` if it is to stay in
        flight for some steps."""

    @abstractmethod
    def _hop(self, tag: int, receives: Messages) -> Transfer:
        """Of a relay, on the CPU, with seats of the members' route. Its wait may raise `Missed`."""

    def relay(self, tag: int, words: int, team: Team | None, dtype: DTypeLike = np.int64) -> Relay:
        """A sum of so many values over the members' links, which is yet to be started.

        One of integers is masked.
        """
        route, open_hop = self.members.route, partial(self._hop, tag)
        mask = self._masks.next(tag) if self._masks and dtype is np.int64 else unmasked
        return Relay(words, route, open_hop, mask, self._asks_first, team, dtype)

    @abstractmethod
    def sum(self, tensor: Tensor) -> Tensor:
        """Over all processes of all members, or `Interrupted`. It is masked, and never partial."""

    def gather(self, value: Any) -> list[Any]:
        """Those processes' values, of tensors and plain containers, or `Interrupted`."""
        return self.processes.gather(value)

    @abstractmethod
    def register(self, state: Registry, step: Callable[[], int], model_bytes: int) -> None:
        """The state that `sync` keeps alike. The group adds its own part to it."""

    def sync(self, is_leaving: Callable[[], bool] = lambda: False) -> bool:
        """Between steps: settle the members, and copy the shared state to those that lack it.

        Returns whether there was anything to settle. Raises `NoQuorum`.
        """
        return False

    def metrics(self) -> dict[str, float]:
        return {}

    def close(self) -> None:
        self.processes.close()

    def transport(self, device: torch.device) -> Transport:
        """Between the processes. The first call for a device is a collective."""
        if device not in self._transports:
            self._transports[device] = choose_transport(self.processes, device)
        return self._transports[device]

    def team(self, device: torch.device, tag: int) -> Team | None:
        """The processes of this node, if it has several."""
        rank = self.processes.rank
        ranks = self.placement.team(rank)
        return Team(ranks, rank, self.transport(device), tag) if len(ranks) > 1 else None

    def means(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """Over the members, of tensors with a row for each hosted node. One sum."""
        totals = self.sum(self._weighted(packed_sums(tensors))).div_(len(self.members.nodes))
        parts = totals.split([rows[0].numel() for rows in tensors])
        return [part.view(rows.shape[1:]) for part, rows in zip(parts, tensors, strict=True)]

    def table(self, rows: Tensor) -> Tensor:
        """The members' rows of a small tensor, in float64 on the CPU."""
        table = torch.zeros(len(self.members.nodes), *rows.shape[1:], dtype=torch.float64)
        first = self.members.nodes.index(self.hosted.start)
        table[first : first + len(rows)] = rows
        return self.sum(self._weighted(table))

    def table_at_first(self, rows: Tensor) -> Tensor | None:
        """The same, where only the first of the processes needs it."""
        return self.table(rows)

    def _weighted(self, tensor: Tensor) -> Tensor:
        """So that a node counts once, however many processes it has."""
        share = self.placement.procs_per_node
        return tensor if share == 1 else tensor.div_(share)


def packed_sums(tensors: Sequence[Tensor]) -> Tensor:
    """One vector with each tensor's sum over its rows, in float32 at least."""
    wide = torch.float64 if any(t.dtype == torch.float64 for t in tensors) else torch.float32
    device = tensors[0].device
    rows = (t[0] if len(t) == 1 else t.sum(0, dtype=wide) for t in tensors)
    return torch.cat([row.flatten().to(device, wide) for row in rows])
