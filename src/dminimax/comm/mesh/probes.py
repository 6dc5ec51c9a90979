"""Asking a site who it is, over a connection that never becomes a link."""

import contextlib
import threading
import time
from collections.abc import Collection, Iterator
from typing import NamedTuple

from pydantic import TypeAdapter

from dminimax.comm.mesh import port
from dminimax.comm.mesh.addresses import Address
from dminimax.comm.mesh.admission import Facts
from dminimax.comm.mesh.connection import Connection, Malformed
from dminimax.comm.mesh.identity import Identity

PROBE = "probe"
MOST_PROBE_BYTES = 2**24


class Answer(NamedTuple):
    """One with no `founders` is of a site that only checks its links."""

    facts: Facts
    listed: tuple[str, ...]
    register: tuple[str, ...] = ()
    founders: int = 0


def ask(connection: Connection, size: int = 0) -> tuple[Answer, float]:
    """With so many bytes of ballast. Also the seconds that the answer took."""
    started = time.perf_counter()
    connection.send({"topic": PROBE}, [memoryview(bytes(size))])
    try:
        answer = TypeAdapter(Answer).validate_python(connection.read_header()[0]["answer"])
    except (KeyError, Malformed, TypeError, ValueError) as error:
        raise ConnectionAbortedError("it is no site of this release") from error
    return answer, time.perf_counter() - started


@contextlib.contextmanager
def probing(
    address: Address, own: Identity | None, name: str | None, deadline: float
) -> Iterator[Connection]:
    """`name` is the fingerprint of the site's own key, if it has one. Raises `OSError`."""
    connection = port.call(address, deadline, may_use_proxy=name is not None)
    with serving(connection, own, [name] if name else None, is_server=False):
        yield connection


@contextlib.contextmanager
def serving(
    connection: Connection, own: Identity | None, names: Collection[str] | None, *, is_server: bool
) -> Iterator[None]:
    """Inside, the other end is known, and what is sent is written. Then it is closed."""
    writer = threading.Thread(target=connection.write_all, daemon=True)
    try:
        port.shake_hands(connection, own, names, is_server=is_server)
        writer.start()
        yield
    finally:
        connection.close()
        connection.interrupt()
        if writer.ident:
            writer.join()
        connection.socket.close()


def reply(connection: Connection, length: int, answer: Answer) -> None:
    if length > MOST_PROBE_BYTES:
        raise Malformed("its probe is too large")
    connection.read_into(memoryview(bytearray(length)))
    connection.send({"answer": answer})
