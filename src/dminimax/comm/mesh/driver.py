"""The protocol's sockets, threads and clock, and the tensors that cross its links."""

import contextlib
import json
import logging
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from pydantic import TypeAdapter

from dminimax.comm.mesh import port, probes
from dminimax.comm.mesh.admission import Greeting
from dminimax.comm.mesh.connection import Connection, Malformed
from dminimax.comm.mesh.identity import fingerprint_of, is_signed
from dminimax.comm.mesh.linker import Dial, Link, Send, Status
from dminimax.comm.mesh.protocol import Key, Protocol
from dminimax.comm.mesh.roster import Roster
from dminimax.comm.mesh.values import pack, unpack
from dminimax.comm.mesh.view import Record, Records
from dminimax.comm.mesh.watcher import Watcher
from dminimax.errors import DminimaxError
from dminimax.graphs import Graph

LEAST_ROOM = 2**28  # bytes that a neighbour may make this site hold, beside its models
_BACKLOG_BYTES = 2**25  # of messages that nobody waits for yet; beyond it, the sender must wait
_MOST_CALLERS = 32  # that have not yet greeted; the oldest gives way to a new one
_TOPICS: dict[str, TypeAdapter[Any]] = {
    "greeting": TypeAdapter(Greeting),
    "status": TypeAdapter(Status),
    "records": TypeAdapter(Records),
    "expelled": TypeAdapter(None),
    "entries": TypeAdapter(dict[tuple[str, int], Any]),
}
Route = tuple[Link, Key] | None
Sent = tuple[Connection, int] | None

_logger = logging.getLogger(__name__)


class Driver:
    """Its lock is never held while tensors are moved or copied.

    Attributes:
        round: that of the lineup whose messages are sent and expected.
    """

    def __init__(
        self, roster: Roster, graph: Graph, timeout: float, facts: dict[str, Any], mask_key: str
    ) -> None:
        first = Record(time.time_ns(), uuid.uuid4().hex, mask_key=mask_key)
        self._protocol = protocol = Protocol(roster, graph, first, time.monotonic(), timeout)
        self._protocol.add_facts("peers", facts)
        self.most_bytes, self.round = LEAST_ROOM, 0
        self._roster, self._deadline, self._timeout = roster, roster.deadline, timeout
        self._listener = roster.open_port()
        self._changed = threading.Condition()
        self._connections: list[Connection] = []
        self._paused: set[Connection] = set()
        self._is_awaited: Callable[[Connection], bool] = lambda _: False
        self._error: Exception | None = None
        self._is_open = True
        if self._listener is not None:
            self._start(self._accept, self._listener)
        if roster.file is not None:
            own = protocol.name_of(roster.node)
            self._start(self._watch, Watcher(roster.file, roster.listing, own))
        self._start(self._beat)

    @contextlib.contextmanager
    def turn(self) -> Iterator[Protocol]:
        """Events go to the protocol inside, and its actions are taken afterwards."""
        with self._changed:
            self._protocol.now = time.monotonic()
            yield self._protocol
            actions, self._protocol.actions = self._protocol.actions, []
            for action in actions if self._is_open else ():
                if isinstance(action, Send):
                    buffers: list[memoryview] = []
                    connection, topic, value = action
                    packed = pack(self._signed(value) if topic == "records" else value, buffers)
                    connection.send({"topic": topic, "value": packed}, buffers)
                elif isinstance(action, Dial):
                    self._start(self._call, action.node)
                else:
                    action.connection.close()
            self._changed.notify_all()

    def wait(self, is_over: Callable[[Protocol], object], source: Connection | None = None) -> None:
        """`source` is the one connection that can end it."""
        with self._changed:
            protocol = self._protocol
            if self._error is None and not is_over(protocol):
                self._is_awaited = lambda each: source in (None, each) and not is_over(protocol)
                protocol.wait(True)
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._error or is_over(protocol))
                self._is_awaited, protocol.now = lambda _: False, time.monotonic()
                protocol.wait(False)
            if self._error is not None:
                raise DminimaxError(f"this site's links have failed: {self._error!r}")

    def expect(self, node: int, tag: str, target: memoryview | None = None) -> Route:
        """A message for a `target` is read straight into it, if it has not come yet."""
        with self.turn() as protocol:
            route = protocol.route("in", node, tag, self.round)
            if route and target is not None and route[1] not in route[0].connection.arrived:
                route[0].connection.posted[route[1]] = target
        return route

    def take(self, route: Route) -> tuple[bool, Any]:
        """Whether it has come, and its value. That is None if it is in its target already."""
        if route is None:
            return False, None
        (link, key), source = route, route[0].connection
        self.wait(
            lambda p: key in source.arrived or (source.filling != key and p.is_vain(link, key)),
            source,
        )
        with self.turn() as protocol:
            source.posted.pop(key, None)
            if key in source.arrived:
                return True, source.arrived.pop(key)[0]
            if key.round == protocol.status.round:
                protocol.miss()
        return False, None

    def send(self, node: int, tag: str, buffers: Sequence[memoryview], **header: Any) -> Sent:
        with self._changed:
            if (route := self._protocol.route("out", node, tag, self.round)) is None:
                return None
            connection = route[0].connection
            return connection, connection.send({"key": route[1], **header}, buffers)

    def flush(self, sent: Sequence[Sent]) -> None:
        """Until these messages' buffers may be changed."""
        for each, ticket in filter(None, sent):
            self.wait(lambda _: each.written >= ticket or not each.is_open, each)  # noqa: B023

    def close(self) -> None:
        """Once the neighbours have read all that was sent to them."""
        with self._changed:
            with self.turn() as protocol:
                protocol.leave()
            self._is_open = False
            for connection in self._connections:
                connection.close()
            with contextlib.suppress(OSError):
                if self._listener is not None:
                    self._listener.shutdown(socket.SHUT_RDWR)
            linked = [link.connection for link in protocol.links.values()]
            self._changed.wait_for(lambda: not any(c.is_open for c in linked), self._timeout)

    def _start(self, work: Callable[..., object], *arguments: Any) -> None:
        def guarded() -> None:
            try:
                work(*arguments)
            except Exception as error:  # or the site would wait for this thread for ever
                with self._changed:
                    self._error = self._error or error
                    self._changed.notify_all()

        threading.Thread(target=guarded, daemon=True).start()

    def _beat(self) -> None:
        told: set[str] = set()
        while self._is_open:
            with self.turn() as protocol:
                protocol.tick(is_backlogged=bool(self._paused))
                for each in self._connections:
                    for key in [key for key in each.arrived if key.round < protocol.status.round]:
                        del each.arrived[key]
                refusals = protocol.admission.lasting(protocol.now) * protocol.own.has_begun
                news = {f"a site is kept out: {refusal.cause}" for refusal in refusals}
                news |= protocol.differences()
            for line in sorted(news - told):
                told.add(line)
                _logger.warning("%s", line)
            time.sleep(protocol.beat_seconds)

    def _watch(self, watcher: Watcher) -> None:
        while self._is_open:
            if listing := watcher.change():
                with self.turn() as protocol:
                    protocol.relist(listing)
            time.sleep(0.25)

    def _accept(self, listener: socket.socket) -> None:
        with listener:
            while self._is_open:
                try:
                    connected, _ = listener.accept()
                    self._start(self._serve, port.adopted(connected, self._deadline), None)
                except OSError:
                    time.sleep(0.01)  # it may be out of descriptors

    def _call(self, node: int) -> None:
        try:
            if (address := self._protocol.address_of(node)) is None:
                raise OSError("this site's list has no address for it")
            has_keys = bool(self._roster.register.keys)
            connection = port.call(address, self._deadline, may_use_proxy=has_keys)
        except OSError:
            with self.turn() as protocol:
                protocol.failed(node, is_rejected=False)
        else:
            self._serve(connection, node)

    def _serve(self, connection: Connection, callee: int | None) -> None:
        connection.on_written, failure = self._wake, None
        with self.turn() as protocol:
            self._connections.append(connection)
            if callee is not None:
                protocol.opened(connection, callee)
            strangers = [each for each in self._connections if protocol.node_of(each) is None]
            for oldest in strangers[:-_MOST_CALLERS] if callee is None else ():
                oldest.interrupt()
            names = [*protocol.listing] if callee is None else [protocol.name_of(callee)]
        own, trusted = self._roster.identity, names if self._roster.register.keys else None
        try:
            with probes.serving(connection, own, trusted, is_server=callee is None):
                while self._is_open or protocol.node_of(connection) is not None:
                    self._read(connection)
        except (OSError, Malformed) as error:
            failure = error
            if isinstance(error, Malformed) and (node := protocol.node_of(connection)) is not None:
                _logger.warning("the link to node %d is closed for a message: %s", node, error)
        with self.turn():
            connection.is_open, connection.filling = False, None
            self._connections.remove(connection)
            protocol.closed(connection, was_silent=isinstance(failure, TimeoutError))

    def _signed(self, records: Records) -> Records:
        own, node = self._roster.identity, self._roster.node
        if own is None or node not in records or not records[node].register:
            return records
        record = records[node]._replace(key=own.public)
        return records | {node: record._replace(signature=own.sign(_statement(node, record)))}

    def _check_keys(self, connection: Connection, topic: str, value: Any) -> None:
        """A site speaks for its own node alone, and passes on only what others have signed."""
        if topic == "greeting" and (
            value.node < 0 or value.register[value.node] != connection.name
        ):
            raise Malformed(f"its key is not that of node {value.node}")
        for node, record in value.items() if topic == "records" else ():
            is_theirs = node >= 0 and record.register[node] == fingerprint_of(record.key)
            if not (
                is_theirs and is_signed(_statement(node, record), record.key, record.signature)
            ):
                raise Malformed(f"node {node} has not signed its record")

    def _answer(self) -> probes.Answer:
        with self._changed:
            protocol, founders = self._protocol, self._roster.register.founders
            listed = tuple(protocol.listing)
            return probes.Answer(protocol.admission.facts, listed, protocol.own.register, founders)

    def _read(self, connection: Connection) -> None:
        try:
            header, length = connection.read_header()
            if header == {"topic": probes.PROBE}:
                probes.reply(connection, length, self._answer())
                return
            key = Key(*header["key"]) if "key" in header else None
            target = self._make_room(connection, key, length)
            value: Any = None
            if target is None:
                value = torch.empty(length, dtype=torch.uint8, device="cpu")
            connection.read_into(value.numpy().data if target is None else target)
            if "value" in header:
                value = unpack(header["value"], value)
            if key is None:
                value = _TOPICS[header["topic"]].validate_python(value)
                if self._roster.register.keys:
                    self._check_keys(connection, header["topic"], value)
        except OSError:
            raise
        except Exception as error:  # a stranger may send anything
            raise Malformed(str(error)) from error
        with self.turn() as protocol:
            connection.filling = None
            if key is None:
                protocol.heard(connection, header["topic"], value)
            elif key.round >= protocol.status.round:
                connection.arrived[key] = value, 2**10 + length * (target is None)

    def _make_room(self, connection: Connection, key: Key | None, length: int) -> memoryview | None:
        """The message's target, if it has one. While this waits, TCP holds the sender back."""

        def held() -> int:
            return length + sum(size for _, size in connection.arrived.values())

        def may_read() -> bool:
            is_needed = key in connection.posted or self._is_awaited(connection)
            is_stale = key is None or key.round < self._protocol.status.round or not self._is_open
            return is_needed or is_stale or held() <= _BACKLOG_BYTES

        with self._changed:
            self._paused.add(connection)
            self._changed.wait_for(may_read)
            self._paused.remove(connection)
            target = connection.posted.pop(key, None)
            if target is not None and len(target) == length:
                connection.filling = key
                return target
            if held() > self.most_bytes:
                raise Malformed(f"it would hold over {self.most_bytes:,} bytes here")
        return None

    def _wake(self) -> None:
        with self._changed:
            self._changed.notify_all()


def _statement(node: int, record: Record) -> bytes:
    return json.dumps(["dminimax record", node, record._replace(signature="")]).encode()
