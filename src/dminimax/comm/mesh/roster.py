"""The options of a site among peers, as a user gives them, and who the site is."""

import os
import socket
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from dminimax.comm.mesh import port
from dminimax.comm.mesh.addresses import Address, Listing, has_keys, parse, read_listing
from dminimax.comm.mesh.enrolment import Register, enrol, saved_register
from dminimax.comm.mesh.identity import ADVICE, Identity
from dminimax.comm.processes import Timeout
from dminimax.errors import DminimaxError, OptionError
from dminimax.graphs import Graph
from dminimax.settings.options import Count, Natural, check

OPTIONS = ("node", "key", "listen", "deadline", "start_timeout", "quorum")


@dataclass(frozen=True)
class Roster:
    """`register` has no keys unless each site has its own. Only then may the list change.

    Args:
        quorum: None for a majority of each member's list.
        listen: None for a site that only dials out.
        file: the list's, if it is to be watched.
    """

    listing: Listing
    register: Register
    node: int
    deadline: float
    start_timeout: float
    quorum: int | None
    identity: Identity | None = None
    listen: Address | None = None
    file: Path | None = None
    register_file: Path | None = None

    @classmethod
    def of(
        cls, peers: object, register_file: Path | None = None, *, asks: bool = True, **options: Any
    ) -> "Roster | None":
        """An option that is None is unset. If it `asks`, a site with a key of its own and no saved
        register gets it from the sites that are running."""
        given = {key: value for key, value in options.items() if value is not None}
        if peers is None:
            for key in given:
                raise OptionError(f"{key} has no effect without peers")
            return None
        listing, quorum = read_listing(peers), check("quorum", given.get("quorum"), Count | None)
        if quorum and quorum > len(listing):
            raise OptionError(f"quorum is {quorum}, but peers lists {len(listing)} sites")
        deadline = check("deadline", given.get("deadline", 3.0), Annotated[Timeout, Field(ge=0.2)])
        start_timeout = check("start_timeout", given.get("start_timeout", 60.0), Timeout)
        node, file = check("node", given.get("node"), Natural | None), None
        if has_keys(listing):
            identity: Identity | None = (own := _own_key(listing, given.get("key")))
            register, name = saved_register(register_file), own.fingerprint
            if register is None or name not in register.keys:
                register = Register(tuple(listing), len(listing))
                register = enrol(listing, own, deadline, start_timeout) if asks else register
            if node not in (None, number := register.keys.index(name)):
                raise OptionError(f"node is {node}, but this key is that of node {number}")
            node = number
            file = Path(peers).expanduser() if isinstance(peers, str | os.PathLike) else None
        else:
            identity, register = _shared_key(listing, given), Register((), len(listing))
            name, quorum = str(node), quorum or len(listing) // 2 + 1
        listen = listing[name]
        if "listen" in given:
            if listen is None:
                raise OptionError("listen has no effect at a site whose line has no address")
            listen = parse(str(given["listen"]), "listen")
        timing = deadline, start_timeout
        return cls(listing, register, node, *timing, quorum, identity, listen, file, register_file)

    @property
    def sites_on_this_host(self) -> int:
        host = self.listen and self.listen.host
        return max(1, sum(a.host == host or a.is_loopback for a in self.listing.values() if a))

    def open_port(self) -> socket.socket | None:
        return port.listen(self.listen, self.listing.values()) if self.listen else None

    def sized(self, graph: Graph) -> Graph:
        if graph.n not in (None, count := self.register.founders):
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


def _own_key(listing: Listing, key: object) -> Identity:
    if key is None:
        raise OptionError("key must name this site's key, since peers lists fingerprints")
    if (own := Identity.from_file(Path(str(key)).expanduser())).fingerprint not in listing:
        raise OptionError(f"key: peers has no line with its fingerprint, {own.fingerprint}")
    return own


def _shared_key(listing: Listing, given: dict[str, Any]) -> Identity | None:
    """There need be none if no message leaves this host."""
    if "key" in given:
        raise OptionError("key has no effect unless each line of peers ends in a fingerprint")
    if "node" not in given:
        raise OptionError("node must be given with peers: it is this site's place there, from 0")
    if given["node"] >= len(listing):
        raise OptionError(
            f"node must be this site's place in peers, 0 to {len(listing) - 1}, not {given['node']}"
        )
    listen = [parse(str(given["listen"]), "listen")] if "listen" in given else []
    remote = [each for each in (*listing.values(), *listen) if each and not each.is_loopback]
    if (identity := Identity.from_secret()) is None and remote:
        raise DminimaxError(f"{remote[0]} is not on loopback, so a secret is needed: {ADVICE}")
    return identity
