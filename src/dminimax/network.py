"""The nodes of a graph, placed on the processes of a run."""

import atexit
import contextlib
import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from dminimax.comm.group import Group, packed_sums
from dminimax.comm.mesh.group import MeshGroup
from dminimax.comm.mesh.roster import Roster
from dminimax.comm.process_group import ProcessGroup
from dminimax.comm.processes import Processes, Timeout
from dminimax.comm.relay import Relays
from dminimax.errors import DminimaxError
from dminimax.gossip.gossip import Gossip, first_tag, last_tag
from dminimax.gossip.options import LinkSpeed, gossip_options
from dminimax.gossip.plan import Plans
from dminimax.graphs import Graph
from dminimax.settings.options import Count, Flag, checked


class Network:
    """Joins torchrun's process group, making it if need be, and places the graph's nodes on it.

    Args:
        graph: who talks to whom. A graph without a size gets one node per process.
        timeout: seconds to wait for a neighbour before naming it as lost.
        links: under "slow", the nodes sum small sketches of their gradients in place of gossip, so
            a method acts as on the centralized graph. With `local_steps`, they gossip seldom.
        procs_per_node: a node is this many consecutive ranks, which average their gradients and
            each send a part of the node's messages.
        rank: of those sketches, for a matrix of middling size; "auto" by default. 0 is for gossip.
        wire: in gossip "exact", or "bfloat16" or "int8" for fewer bytes. For sketches "int16", or
            "exact".
        overlap: send while the next gradient is computed. Each step then takes effect one
            move late: z ← W(z + the previous step).
        gossip_rounds: rounds of mixing in each exchange.
        local_steps: steps from one exchange to the next.
        delay: a sum, or under `local_steps` a fragment of the model, is used this many steps after
            it was sent.
        outer_momentum: x's mean moves 1 / (1 − this) times as far as the local steps take it.
        peers: each site's line, as a list or a file. The nodes are then separate sites,
            which may die and return; torchrun's processes, if any, are those of this site.
        node: this site's place in `peers`, unless it has a key.
        key: the file of this site's own key, if `peers` has fingerprints.
        listen: the "host:port" to listen on, if this site's own line is forwarded to it.
        register: a file in which the keys' numbers are kept, for a restart of all sites.
        deadline: seconds of silence after which a peer is dropped; 3 by default.
        start_timeout: seconds to wait for absent peers at the start; 60 by default.
        quorum: the fewest sites that may take a step; by default a majority of `peers`.
        masks: sums of sketches and of metrics are masked, so that a process learns only totals.

    Attributes:
        nodes: the number of nodes in the whole network.
        hosted: the ids of this process's nodes.
        rank, procs: this process's rank, and the number of processes.
    """

    @checked
    def __init__(
        self,
        graph: Graph,
        *,
        timeout: Timeout = 300.0,
        links: LinkSpeed | None = None,
        procs_per_node: Count = 1,
        rank: int | str | None = None,
        wire: str | None = None,
        overlap: bool | None = None,
        gossip_rounds: int | None = None,
        local_steps: int | None = None,
        delay: int | None = None,
        outer_momentum: float | None = None,
        peers: str | os.PathLike[str] | Sequence[str] | Roster | None = None,
        node: int | None = None,
        key: str | os.PathLike[str] | None = None,
        listen: str | None = None,
        register: str | os.PathLike[str] | None = None,
        deadline: float | None = None,
        start_timeout: float | None = None,
        quorum: int | None = None,
        masks: Flag = True,
        _alone: bool = False,
    ) -> None:
        if not isinstance(graph, Graph):
            raise DminimaxError(f"Network takes a graph from dminimax.graphs, not {graph!r}")
        self.procs_per_node = procs_per_node
        given: dict[str, Any] = {
            "rank": rank,
            "wire": wire,
            "overlap": overlap,
            "gossip_rounds": gossip_rounds,
            "local_steps": local_steps,
            "delay": delay,
            "outer_momentum": outer_momentum,
        }
        self._in_flight: list[Gossip] = []
        self.processes = Processes(timeout, alone=_alone)
        self.rank, self.procs = self.processes.rank, self.processes.count
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self.processes.close)
            with self.processes.sharing_errors():
                if register is not None and key is None:
                    raise DminimaxError("register has no effect without key")
                site: dict[str, Any] = {
                    "node": node,
                    "key": key,
                    "listen": listen,
                    "quorum": quorum,
                }
                site |= {"deadline": deadline, "start_timeout": start_timeout}
                file = Path(register) if register else None
                roster = peers if isinstance(peers, Roster) else Roster.of(peers, file, **site)
                graph = roster.sized(graph) if roster else graph
                self.nodes: int = graph.n or max(1, self.procs // procs_per_node)
                self.graph = graph if graph.n else graph.sized(self.nodes)
                self.options = gossip_options(self.graph, links, **given)
            more = {"procs_per_node": procs_per_node, "masks": masks}
            self.processes.require_agreement(self.settings() | more)
            parts = self.processes, self.graph, procs_per_node, masks
            self.group: Group = MeshGroup(*parts, roster) if roster else ProcessGroup(*parts)
            on_failure.pop_all()
        atexit.register(self.close)
        self.hosted, self._plans = self.group.hosted, Plans(self.group)
        # With keys, a run that one site has begun may be joined by others.
        self.stays_alone = self.nodes == 1 and not (roster and roster.register.keys)
        self.processes.name_of = self.group.placement.name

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
            self.group.close()

    # What follows serves the optimizer and the trainer, and is not public.

    def settings(self) -> dict[str, Any]:
        graph = {"graph": self.graph.name, "graph's weights": self.graph.fingerprint}
        return {"nodes": self.nodes, **graph, **self.options.model_dump()}

    def gossip(self, device: torch.device, *, sums_gradients: bool) -> Gossip:
        """For a new optimizer. A collective."""
        group, options, number = self.group, self.options, self.processes.count_optimizer()
        transport, team = group.transport(device), group.team(device, first_tag(number))
        exchange, relays = partial(group.exchange, lingers=options.delay > 0), self.relays(number)

        def all_reduce(own: Tensor) -> Tensor:
            return transport.all_reduce(own).div_(self.nodes * self.procs_per_node)

        is_averaged = self.graph.averages_gradients or sums_gradients
        if is_averaged or self.stays_alone:
            mean = partial(relays.mean, last_tag(number)) if sums_gradients else all_reduce
            average = partial(self._average, mean) if is_averaged else None
            exact = options.model_copy(update={"wire": "exact"})
            return Gossip(exact, number, None, exchange, average, team=team)
        if options.rank:
            gossip = Gossip(options, number, None, exchange, relays=relays, team=team)
        else:
            gossip = Gossip(options, number, self._plans.of, exchange, team=team)
        if options.overlap or options.delay:
            self._in_flight.append(gossip)
        return gossip

    def relays(self, optimizer: int) -> Relays:
        """The first call is a collective."""
        group = self.group
        make = partial(group.relay, team=group.team(torch.device("cpu"), first_tag(optimizer)))
        return Relays(make, lambda: len(group.members.nodes), self.nodes)

    def _average(
        self, mean_of: Callable[[Tensor], Tensor], gradients: Sequence[Tensor]
    ) -> tuple[list[Tensor], float]:
        """Also the bytes that a node sends, in a relay as in a ring all-reduce."""
        mean, members = mean_of(packed_sums(gradients)), len(self.group.members.nodes)
        parts = mean.split([rows.shape[1] for rows in gradients])
        means = [part.to(g.dtype).expand_as(g) for part, g in zip(parts, gradients, strict=True)]
        return means, 2 * (members - 1) / members * mean.nbytes


def local_device() -> torch.device:
    if not torch.cuda.is_available():
        return torch.device("cpu")
    return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())
