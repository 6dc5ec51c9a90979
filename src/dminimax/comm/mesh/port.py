"""A site's one port if it has any, its calls to others', and the proof of who is at each end."""

import base64
import errno
import http.client
import ipaddress
import os
import socket
import ssl
import time
import urllib.parse
import urllib.request
import weakref
from collections.abc import Collection, Iterable

from dminimax.comm.mesh.addresses import Address
from dminimax.comm.mesh.connection import Connection
from dminimax.comm.mesh.identity import Identity, fingerprint_in
from dminimax.errors import DminimaxError

_BIND_SECONDS = 1.0  # for a process that has just been killed to let go of the port
_CAUSES = {
    errno.EADDRINUSE: "the port is in use, perhaps by this node, which is then already live",
    errno.EACCES: "permission is denied; choose a port above 1023",
}
_MAGIC = b"dmxk"
_sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()


def _close_in_fork() -> None:
    """A DataLoader's workers would keep a dead site's sockets open, and so hide its death."""
    for each in list(_sockets):
        each.close()


os.register_at_fork(after_in_child=_close_in_fork)


class WrongKey(OSError):
    """The other end has another key than the one that is listed for it."""


class Unlisted(OSError):
    """The other end does not take this site's key."""


def call(address: Address, deadline: float, *, may_use_proxy: bool) -> Connection:
    proxy = proxy_for(address) if may_use_proxy else None
    connected = (
        _tunnel(proxy, address, deadline) if proxy else socket.create_connection(address, deadline)
    )
    return adopted(connected, deadline)


def proxy_for(address: Address) -> str | None:
    proxy = urllib.request.getproxies().get("https")
    return None if urllib.request.proxy_bypass(str(address)) else proxy


def adopted(connected: socket.socket, deadline: float) -> Connection:
    connected.settimeout(deadline)
    connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    _sockets.add(connected)
    return Connection(connected, deadline)


def shake_hands(
    connection: Connection, own: Identity | None, names: Collection[str] | None, *, is_server: bool
) -> None:
    """`ssl` cannot check a key by a callback. So each end first shows its certificate, and one
    with a trusted fingerprint becomes the only one that TLS then accepts. With no `names`, that
    is the fingerprint of the key which all share."""
    if own is not None:
        shown = _MAGIC + len(own.certificate).to_bytes(2, "big") + own.certificate
        if not is_server:
            connection.socket.sendall(shown)
        connection.read_into(memoryview(head := bytearray(6)))
        if head[:4] != _MAGIC:
            raise ConnectionAbortedError("it is no site of this release")
        connection.read_into(memoryview(theirs := bytearray(int.from_bytes(head[4:], "big"))))
        is_trusted = (name := fingerprint_in(bytes(theirs))) in (names or [own.fingerprint])
        if is_server:
            connection.socket.sendall(shown if is_trusted else _MAGIC + bytes(2))
        if not is_trusted:
            raise WrongKey if theirs else Unlisted
        secured = own.context(bytes(theirs), is_server).wrap_socket(
            connection.socket, is_server, False
        )
        _sockets.add(secured)
        connection.secure(secured, name)
        secured.do_handshake()
        if secured.getpeercert(binary_form=True) != theirs:  # as of one that the listed key signed
            raise ssl.SSLError("it has shown two certificates")
    connection.socket.setblocking(False)


def listen(own: Address, everybody: Iterable[Address | None]) -> socket.socket:
    patience = time.monotonic() + _BIND_SECONDS
    while True:
        try:
            family, host = _interface(own, everybody)
            is_dual = not host and family == socket.AF_INET6
            server = socket.create_server((host, own.port), family=family, dualstack_ipv6=is_dual)
            _sockets.add(server)
            return server
        except OSError as error:
            if error.errno != errno.EADDRINUSE or time.monotonic() > patience:
                cause = "it is not an address of this host. Is this the right line, or is the port "
                cause = _CAUSES.get(
                    error.errno or 0, f"{cause}forwarded? Then give listen=HOST:PORT"
                )
                raise DminimaxError(f"cannot listen on {own}: {cause}") from error
            time.sleep(0.1)


def _interface(
    own: Address, everybody: Iterable[Address | None]
) -> tuple[socket.AddressFamily, str]:
    """Debian gives a host's own name the address 127.0.1.1, which other hosts do not mean by it.
    Such a site listens on all interfaces, as it cannot know which they do mean."""
    found = sorted((each[0], str(each[4][0])) for each in socket.getaddrinfo(*own))  # IPv4 first
    outward = [each for each in found if not ipaddress.ip_address(each[1]).is_loopback]
    are_here = all(a is not None and (a.host == own.host or a.is_loopback) for a in everybody)
    if outward or own.is_loopback or are_here:
        return (outward or found)[0]
    return socket.AF_INET6 if socket.has_dualstack_ipv6() else socket.AF_INET, ""


def _tunnel(proxy: str, address: Address, deadline: float) -> socket.socket:
    try:
        url, headers = urllib.parse.urlsplit(proxy if "//" in proxy else f"http://{proxy}"), {}
        if url.scheme != "http":
            raise ValueError("its address must begin with http://")
        if url.username:
            pair = urllib.parse.unquote(f"{url.username}:{url.password or ''}")
            headers["Proxy-Authorization"] = f"Basic {base64.b64encode(pair.encode()).decode()}"
        tunnel = http.client.HTTPConnection(url.hostname or "", url.port or 80, deadline)
        tunnel.set_tunnel(*address, headers)
        tunnel.connect()
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise OSError(f"through HTTPS_PROXY: {error}") from error
    return tunnel.sock
