"""A site's one port, and its calls to others'."""

import errno
import ipaddress
import os
import socket
import time
import weakref
from typing import Any

from dminimax.comm.mesh.addresses import Address
from dminimax.comm.mesh.roster import Roster
from dminimax.comm.mesh.secret import require_secret, tls_from
from dminimax.errors import DminimaxError

_BIND_SECONDS = 1.0  # for a process that has just been killed to let go of the port
_CAUSES = {
    errno.EADDRINUSE: "the port is in use, perhaps by this node, which is then already live",
    errno.EACCES: "permission is denied; choose a port above 1023",
}

_sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()


def _close_in_fork() -> None:
    """A DataLoader's workers would keep a dead site's sockets open, and so hide its death."""
    for each in list(_sockets):
        each.close()


os.register_at_fork(after_in_child=_close_in_fork)


class Port:
    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        self._tls = tls_from(secret) if (secret := require_secret(roster.addresses)) else None
        _sockets.add(listener := _listen(roster.addresses[roster.node], roster.addresses))
        self.listener = listener

    def call(self, node: int) -> socket.socket:
        address = self._roster.addresses[node]
        return self._wrapped(socket.create_connection(address, self._roster.deadline), "client")

    def accept(self) -> socket.socket:
        return self._wrapped(self.listener.accept()[0], "server")

    def shake_hands(self, connected: Any) -> None:
        if self._tls is not None:
            connected.do_handshake()
        connected.setblocking(False)

    def _wrapped(self, connected: socket.socket, side: str) -> socket.socket:
        connected.settimeout(self._roster.deadline)
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self._tls is not None:
            connected = getattr(self._tls, side).wrap_socket(connected, side == "server", False)
        _sockets.add(connected)
        return connected


def _listen(own: Address, everybody: list[Address]) -> socket.socket:
    patience = time.monotonic() + _BIND_SECONDS
    while True:
        try:
            family, host = _interface(own, everybody)
            is_dual = not host and family == socket.AF_INET6
            return socket.create_server((host, own.port), family=family, dualstack_ipv6=is_dual)
        except OSError as error:
            if error.errno != errno.EADDRINUSE or time.monotonic() > patience:
                cause = "it is not an address of this host; is node the right one?"
                cause = _CAUSES.get(error.errno or 0, cause)
                raise DminimaxError(f"cannot listen on {own}: {cause}") from error
            time.sleep(0.1)


def _interface(own: Address, everybody: list[Address]) -> tuple[socket.AddressFamily, str]:
    """Debian gives a host's own name the address 127.0.1.1, which other hosts do not mean by it.
    Such a site listens on all interfaces, as it cannot know which they do mean."""
    found = sorted((each[0], str(each[4][0])) for each in socket.getaddrinfo(*own))  # IPv4 first
    outward = [each for each in found if not ipaddress.ip_address(each[1]).is_loopback]
    if outward or own.is_loopback or all(a.host == own.host or a.is_loopback for a in everybody):
        return (outward or found)[0]
    return socket.AF_INET6 if socket.has_dualstack_ipv6() else socket.AF_INET, ""
