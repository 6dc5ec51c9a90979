"""Making the links that the records call for, and flooding the records over them.

Each public method is an event, and adds to `actions` what the driver must do. A connection is
whatever the driver calls it by. It delivers in order until it closes, as it does when silent.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from dminimax.comm.mesh.addresses import Address, Listing
from dminimax.comm.mesh.admission import Admission, Greeting, are_compatible
from dminimax.comm.mesh.lineup import without
from dminimax.comm.mesh.roster import Roster
from dminimax.comm.mesh.view import Record, Records, View
from dminimax.graphs import Graph

RESULT = -1  # in place of a node, for what all of them have settled
_MOST_SEEKING = 4  # calls at once to nodes that are absent


class Dial(NamedTuple):
    node: int


class Send(NamedTuple):
    connection: Any
    topic: str
    value: Any


class Close(NamedTuple):
    connection: Any


class Status(NamedTuple):
    """Where a site stands. It is the heartbeat, and follows all that the site sent before."""

    round: int = 0  # nothing more comes of an earlier one
    calls: int = 0  # in this round
    digest: int = 0  # of those calls
    is_waiting: bool = False


@dataclass
class Link:
    connection: Any
    greeting: Greeting  # with the neighbour's facts as last heard
    since: float
    status: Status
    is_up: bool = True


class Linker:
    """The driver sets `now` before each event.

    Attributes:
        is_expelled: a member does not list this site's key.
        entries: what each node has told all others before training, by (topic, node).
    """

    def __init__(self, roster: Roster, graph: Graph, first: Record, now: float) -> None:
        self.node, self.now, self.status = roster.node, now, Status()
        self.actions: list[Dial | Send | Close] = []
        self.records: Records = {}
        self.listing, self.is_expelled = roster.listing, False
        self.links: dict[int, Link] = {}
        self.entries: dict[tuple[str, int], Any] = {}
        self.admission = Admission(self.address_of, self.node, patience=2 * roster.deadline)
        self.beat_seconds = min(0.5, roster.deadline / 6)
        self._roster, self._graph = roster, graph
        self._calls: dict[int, Any] = {}  # under way; the connection, once there is one
        self._called: dict[int, float] = defaultdict(lambda: -float("inf"))
        self._unanswered: set[int] = set()
        if keys := roster.register.keys:
            is_closed = self.listing[keys[self.node]] is None
            first = first._replace(register=keys, listed=tuple(self.listing), is_closed=is_closed)
        self._keep({self.node: first})

    @property
    def own(self) -> Record:
        return self.records[self.node]

    def name_of(self, node: int) -> str:
        """Its place or its key's fingerprint, by which the list has it."""
        register = self.own.register
        return register[node] if 0 <= node < len(register) else str(node)

    def address_of(self, node: int) -> Address | None:
        return self.listing.get(self.name_of(node))

    def relist(self, listing: Listing) -> None:
        self.listing = listing
        self._publish(listed=tuple(listing))
        self._react()

    def add_facts(self, topic: str, facts: dict[str, Any]) -> None:
        self.admission.facts = self.admission.facts | {topic: facts}
        for node, link in list(self.links.items()):
            self.actions.append(Send(link.connection, "greeting", self._greeting()))
            self._judge(node, link.greeting)

    def share(self, entries: Mapping[tuple[str, int], Any], source: int | None = None) -> None:
        """An entry never changes. A topic's result takes the place of all that led to it."""
        for key in sorted(entries.keys() - self.entries.keys()):
            self.entries[key] = entries[key]
            self._flood("entries", {key: entries[key]}, source)
            if key[1] == RESULT:
                kept = (each for each in self.entries if not each[0].startswith(f"{key[0]}/"))
                self.entries = {each: self.entries[each] for each in kept}

    def opened(self, connection: Any, node: int) -> None:
        """After a `Dial`."""
        self._calls[node] = connection
        self.actions.append(Send(connection, "greeting", self._greeting()))

    def failed(self, node: int, *, is_rejected: bool) -> None:
        """The same. It `is_rejected` where something listens, but does not greet."""
        del self._calls[node]
        self._unanswered.add(node)
        if is_rejected:
            self.admission.admits(node, None, self.now)
        if node in self.view.live and node not in self.links:
            self._publish(unreachable=tuple(sorted({*self.own.unreachable, node})))
        self._react()

    def closed(self, connection: Any, *, was_silent: bool) -> None:
        if (node := self.node_of(connection)) is not None:
            self._drop(node)
            self._react()
        elif (node := self._callee(connection)) is not None:
            self.failed(node, is_rejected=not was_silent)

    def heard(self, connection: Any, topic: str, value: Any) -> None:
        if (node := self.node_of(connection)) is None:
            if topic == "greeting":
                self._be_greeted(connection, value)
        elif topic == "status":
            self.links[node].status = value
            return
        elif topic == "greeting":
            self._judge(node, value)
        elif topic == "expelled":
            self.is_expelled = True
        elif topic == "entries":
            self.share(value, node)
        else:
            self._merge(value, node)
        self._react()

    def tick(self) -> None:
        """Once every `beat_seconds`."""
        self._flood("status", self.status)
        self._publish(unreachable=tuple(n for n in self.own.unreachable if n in self.view.live))
        self._react()

    def leave(self) -> None:
        self._publish(is_ready=False)
        self.actions += [Close(link.connection) for link in self.links.values()]

    def node_of(self, connection: Any) -> int | None:
        return next((n for n, link in self.links.items() if link.connection is connection), None)

    def _react(self) -> None:
        """To whatever has changed."""
        view, size = self.view, len(self.own.register) or self._graph.size
        room = max(0, _MOST_SEEKING - len(self._calls.keys() - set(view.live)))
        idle = (node for node in view.sought if node not in self._calls and self.address_of(node))
        sought = sorted(idle, key=lambda node: (self._called[node], (node - self.node) % size))
        wanted = (node for node in view.wanted if not self.records[node].is_closed)
        for node in (*wanted, *sought[:room]):
            is_made = node in self.links or node in self._calls
            if not is_made and self.now >= self._called[node] + self.beat_seconds:
                self._calls[node], self._called[node] = None, self.now
                self.actions.append(Dial(node))

    def _expel(self) -> None:
        self.is_expelled |= self.node in self.view.expelled
        while not self.is_expelled and (out := self.view.expelled & self.links.keys()):
            self.actions.append(Send(self.links[min(out)].connection, "expelled", None))
            self._drop(min(out))

    def _be_greeted(self, connection: Any, theirs: Greeting) -> None:
        """Of two calls that cross, the lower node's makes the link, unless its calls fail."""
        if (node := self._callee(connection)) is not None:
            del self._calls[node]
            self._unanswered.discard(node)
            is_admitted = self.admission.admits(node, theirs, self.now) and not theirs.declines
            self.is_expelled |= theirs.declines == "expelled"
            if not is_admitted and theirs.declines != "busy" and node in self.view.live:
                self._publish(unreachable=tuple(sorted({*self.own.unreachable, node})))
        else:
            node, ours = theirs.node, self._greeting()
            is_crossed = node in self._calls and self.node < node and node not in self._unanswered
            if node in self.view.expelled:
                ours = ours._replace(declines="expelled")
            elif node in self.view.live and self.records[node].instance != theirs.instance:
                # Hearsay may be old, so only a link proves that the first still lives.
                ours = ours._replace(
                    declines="twin" if node in (self.node, *self.links) else "busy"
                )
            elif node in self.links or is_crossed:
                ours = ours._replace(declines="busy")
            self.actions.append(Send(connection, "greeting", ours))
            is_admitted = not ours.declines and self.admission.admits(node, theirs, self.now)
        if is_admitted and node not in (self.node, *self.links):
            self._add(node, Link(connection, theirs, self.now, Status()))
        else:
            self.actions.append(Close(connection))

    def _add(self, node: int, link: Link) -> None:
        self._learn(link.greeting.register)
        self.links[node], self._called[node] = link, -float("inf")
        first: list[tuple[str, Any]] = [("greeting", self._greeting()), ("status", self.status)]
        first += [("entries", {key: entry}) for key, entry in self.entries.items()]
        for topic, value in (*first, ("records", dict(self.records))):
            self.actions.append(Send(link.connection, topic, value))
        unreachable = without(self.own.unreachable, [node])
        self._publish(links=tuple(sorted(self.links)), unreachable=unreachable)

    def _judge(self, node: int, theirs: Greeting) -> None:
        self.links[node].greeting = theirs
        if not self.admission.admits(node, theirs, self.now):
            self._drop(node)

    def _drop(self, node: int) -> None:
        link = self.links.pop(node)
        link.is_up = False
        self.actions.append(Close(link.connection))
        self._publish(links=tuple(sorted(self.links)))

    def _publish(self, **changes: Any) -> None:
        if (record := self.own._replace(**changes)) != self.own:
            self._keep({self.node: record._replace(version=record.version + 1)})

    def _merge(self, heard: Records, source: int) -> None:
        known = self.records
        heard = {n: r for n, r in heard.items() if are_compatible(r.register, self.own.register)}
        self._learn(max((record.register for record in heard.values()), key=len, default=()))
        news = {n: r for n, r in heard.items() if n not in known or r[:2] > known[n][:2]}
        if self.node in news:  # of an earlier life, by a clock that was ahead
            self._keep({self.node: self.own._replace(version=news.pop(self.node).version + 1)})
        self._keep(news, source)

    def _learn(self, register: tuple[str, ...]) -> None:
        if len(register) > len(self.own.register):
            self._publish(register=register)

    def _keep(self, news: Records, source: int | None = None) -> None:
        if news:
            self.records.update(news)
            self.admission.register = self.own.register
            self.view = View(self._graph, self._roster.quorum, self.node, self.records)
            self._flood("records", news, source)

    def _flood(self, topic: str, value: Any, source: int | None = None) -> None:
        others = (link for node, link in self.links.items() if node != source)
        self.actions += [Send(link.connection, topic, value) for link in others]

    def _greeting(self) -> Greeting:
        own, facts = self.own, self.admission.facts
        return Greeting(self.node, own.instance, facts, own.has_begun, register=own.register)

    def _callee(self, connection: Any) -> int | None:
        return next((node for node, each in self._calls.items() if each is connection), None)
