"""One TCP connection, read by one thread and written by another.

A frame is a JSON header, and then the bytes of tensors.
"""

import contextlib
import json
import queue
import select
import socket
import ssl
import struct
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

_MAGIC = b"dmx2"
_PREFIX = struct.Struct("!4sIQ")  # the magic, and the lengths of the header and of the tensors
_MOST_HEADER_BYTES = 2**24
_SMALL_BYTES = 2**15  # such a frame is copied, to go in one piece


class Malformed(Exception):
    """A peer has sent what no site would."""


class Connection:
    """A read fails once nothing has come for `deadline` seconds.

    Attributes:
        name: the fingerprint of the other end's key, once it has been proved.
        written: the frames so far that were sent from where they lay.
        posted: where a message is to be read into; `filling` is being read there now.
        arrived: the messages not yet taken, each with the bytes that it holds here.
    """

    def __init__(self, connected: socket.socket, deadline: float) -> None:
        self.socket, self._deadline = connected, deadline
        self.is_open, self.written, self._queued = True, 0, 0
        self.name: str | None = None
        self.on_written: Callable[[], object] = lambda: None
        self.posted: dict[Any, memoryview] = {}
        self.filling: Any = None
        self.arrived: dict[Any, tuple[Any, int]] = {}
        self._queue: queue.SimpleQueue[list[Any] | None] = queue.SimpleQueue()
        self._turn: Any = contextlib.nullcontext()

    def secure(self, secured: ssl.SSLSocket, name: str | None) -> None:
        """TLS cannot be read and written at once, so the threads take turns, and wait outside."""
        self.socket, self.name, self._turn = secured, name, threading.Lock()

    def send(self, header: Mapping[str, Any], buffers: Sequence[memoryview] = ()) -> int:
        """The buffers may be changed once `written` has reached the result."""
        text, length = json.dumps(header).encode(), sum(map(len, buffers))
        pieces: list[Any] = [_PREFIX.pack(_MAGIC, len(text), length) + text, *buffers]
        if is_large := length > _SMALL_BYTES:
            self._queued += 1
        if self.is_open:
            self._queue.put(pieces if is_large else [b"".join(pieces)])
        return self._queued * is_large

    def close(self) -> None:
        """After what is queued. The other end then closes, which ends the reading."""
        self._queue.put(None)

    def interrupt(self, how: int = socket.SHUT_RDWR) -> None:
        """Ends both threads' waits. TLS's own `shutdown` would let them go on in the clear."""
        with contextlib.suppress(OSError):
            socket.socket.shutdown(self.socket, how)

    def write_all(self) -> None:
        with contextlib.suppress(OSError):  # the reader finds that out too
            for pieces in iter(self._queue.get, None):
                for piece in pieces:
                    self._move(self.socket.send, memoryview(piece), select.POLLOUT, None)
                if len(pieces) > 1:
                    self.written += 1
                    self.on_written()
        self.interrupt(socket.SHUT_WR)

    def read_header(self) -> tuple[dict[str, Any], int]:
        """Also the number of bytes that follow."""
        self.read_into(memoryview(prefix := bytearray(_PREFIX.size)))
        magic, size, length = _PREFIX.unpack(prefix)
        if magic != _MAGIC or size > _MOST_HEADER_BYTES:
            raise Malformed("it is no message of dminimax")
        self.read_into(memoryview(text := bytearray(size)))
        return json.loads(text), length

    def read_into(self, target: memoryview) -> None:
        self._move(self.socket.recv_into, target, select.POLLIN, 1000 * self._deadline)

    def _move(
        self,
        move: Callable[[memoryview], int],
        data: memoryview,
        event: int,
        patience: float | None,
    ) -> None:
        while data:
            try:
                with self._turn:
                    count = move(data)
            except (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
                (poller := select.poll()).register(self.socket, event)
                if not poller.poll(patience):
                    raise TimeoutError from None
                continue
            if not count:
                raise ConnectionResetError
            data = data[count:]
