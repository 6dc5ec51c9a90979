"""The options of a site among peers, as a user gives them."""

from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field

from dminimax.comm.mesh.addresses import Address, read_addresses
from dminimax.comm.mesh.secret import require_secret
from dminimax.comm.processes import Timeout
from dminimax.errors import DminimaxError, OptionError
from dminimax.graphs import Graph
from dminimax.settings.options import Count, Natural, check

OPTIONS = ("node", "deadline", "start_timeout", "quorum")


@dataclass(frozen=True)
class Roster:
    addresses: list[Address]
    node: int
    deadline: float
    start_timeout: float
    quorum: int

    @classmethod
    def of(cls, peers: object, **options: Any) -> "Roster | None":
        """An option that is None is unset."""
        given = {key: value for key, value in options.items() if value is not None}
        if peers is None:
            for key in given:
                raise OptionError(f"{key} has no effect without peers")
            return None
        count = len(addresses := read_addresses(peers))
        if "node" not in given:
            raise OptionError(
                "node must be given with peers: it is this site's place there, from 0"
            )
        if (node := check("node", given["node"], Natural)) >= count:
            raise OptionError(
                f"node must be this site's place in peers, 0 to {count - 1}, not {node}"
            )
        if (quorum := check("quorum", given.get("quorum", count // 2 + 1), Count)) > count:
            raise OptionError(f"quorum is {quorum}, but peers lists {count} sites")
        deadline = check("deadline", given.get("deadline", 3.0), Annotated[Timeout, Field(ge=0.2)])
        start_timeout = check("start_timeout", given.get("start_timeout", 60.0), Timeout)
        require_secret(addresses)
        return cls(addresses, node, deadline, start_timeout, quorum)

    @property
    def sites_on_this_host(self) -> int:
        own = self.addresses[self.node]
        return sum(each.host == own.host or each.is_loopback for each in self.addresses)

    def sized(self, graph: Graph) -> Graph:
        if graph.n not in (None, count := len(self.addresses)):
            raise DminimaxError(
                f"the {graph.name} graph has {graph.n} nodes, but peers has {count}"
            )
        if graph.averages_gradients:
            raise DminimaxError(
                "the centralized graph cannot go with peers: it waits for every node"
            )
        if (graph := graph.sized(count)).period is None:
            raise DminimaxError(
                f"the {graph.name} graph cannot go with peers: it is drawn afresh for each round, "
                "and a site keeps its links. Use one_peer, or a graph that does not change"
            )
        return graph
