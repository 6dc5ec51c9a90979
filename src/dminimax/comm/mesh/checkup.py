"""`dminimax peers`: each link from this site, tried and described in words."""

import contextlib
import socket
import threading
import time
from collections.abc import Iterator
from importlib.metadata import version
from typing import NamedTuple

from dminimax.comm.mesh import port
from dminimax.comm.mesh.addresses import Address
from dminimax.comm.mesh.admission import Facts
from dminimax.comm.mesh.connection import Malformed
from dminimax.comm.mesh.identity import VARIABLE
from dminimax.comm.mesh.probes import MOST_PROBE_BYTES, PROBE, Answer, ask, probing, reply, serving
from dminimax.comm.mesh.roster import Roster
from dminimax.errors import DminimaxError, first_difference

_LONG_ENOUGH = 0.3  # seconds, for a transfer to show the bandwidth
_BALLASTS = [MOST_PROBE_BYTES // 4**k for k in range(5, -1, -1)]
_OF_THE_FOUNDERS = ("nodes", "quorum", "the fingerprint of graph's weights")


class Finding(NamedTuple):
    words: str
    is_fault: bool = False
    round_trip: float | None = None
    bits_a_second: float | None = None


def own_answer(roster: Roster, job: Facts) -> Answer:
    return Answer({"peers": {"the release": version("dminimax")}} | job, tuple(roster.listing))


def check_link(roster: Roster, name: str, ours: Answer) -> Finding:
    has_keys = bool(roster.register.keys)
    if (address := roster.listing[name]) is None:
        way = "calls this site" if roster.listen else "meets this site through those with a port"
        return Finding(f"opens no port, and {way}")
    key = name if has_keys else None
    try:
        with probing(address, roster.identity, key, roster.deadline) as connection:
            theirs, _ = ask(connection)
            round_trip = min(ask(connection)[1] for _ in range(3))
            for size in _BALLASTS:
                if (taken := ask(connection, size)[1] - round_trip) >= _LONG_ENOUGH:
                    break
    except OSError as error:
        return Finding(_cause(error, address, has_keys), is_fault=True)
    fault = _difference(ours, theirs)
    state = "is training" if theirs.founders else "is checking its links"
    return Finding(fault or state, bool(fault), round_trip, 8 * size / max(taken, 1e-6))


@contextlib.contextmanager
def answering(roster: Roster, ours: Answer) -> Iterator[str | None]:
    """Inside, other sites' checks are answered. Gives the reason if they cannot be."""

    def serve(connected: socket.socket) -> None:
        connection = port.adopted(connected, roster.deadline)
        names = roster.listing if roster.register.keys else None
        with (
            contextlib.suppress(OSError, Malformed, ValueError),
            serving(connection, roster.identity, names, is_server=True),
        ):
            while (frame := connection.read_header())[0] == {"topic": PROBE}:
                reply(connection, frame[1], ours)

    def accept(listener: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=serve, args=[listener.accept()[0]], daemon=True).start()

    try:
        listener = roster.open_port()
    except DminimaxError as error:
        yield str(error)
        return
    with listener or contextlib.nullcontext():
        if listener:
            threading.Thread(target=accept, args=[listener], daemon=True).start()
        yield None


def findings(roster: Roster, ours: Answer, seconds: float) -> dict[str, Finding]:
    """Of the other sites. Those at fault are tried again for so many seconds."""
    own = roster.register.keys[roster.node] if roster.register.keys else str(roster.node)
    found, latest = {own: Finding("is this site")}, time.monotonic() + seconds
    while True:
        for name in roster.listing:
            if name not in found or found[name].is_fault:
                found[name] = check_link(roster, name, ours)
        if time.monotonic() >= latest:
            return {name: found[name] for name in roster.listing}
        time.sleep(0.3)


def _cause(error: OSError, address: Address, has_keys: bool) -> str:
    if isinstance(error, port.WrongKey | port.Unlisted) and not has_keys:
        return f"wrong key: it has another {VARIABLE}, or its sites have keys of their own"
    if isinstance(error, port.WrongKey):
        return "wrong key: what answers there is another site than the one listed"
    if isinstance(error, port.Unlisted):
        return "wrong key: its peers file does not list this site's"
    if isinstance(error, ConnectionAbortedError | ConnectionResetError):
        return "another release, or another program, answers there, or only one end has a key"
    if isinstance(error, ConnectionRefusedError):
        return "unreachable: nothing listens there; is dminimax train or dminimax peers running?"
    if isinstance(error, TimeoutError):
        return f"unreachable: no answer; is port {address.port} open in the firewalls?"
    return f"unreachable: {error.strerror or error}"


def _difference(ours: Answer, theirs: Answer) -> str | None:
    releases = [each.facts.get("peers", {}).get("the release") for each in (ours, theirs)]
    if releases[0] != releases[1]:
        return "another release: it has {1}, and this site has {0}".format(*releases)
    has_changed = theirs.founders not in (0, len(ours.listed))
    taken = _OF_THE_FOUNDERS if has_changed else ()  # from the run, by a newcomer
    jobs = [
        {key: value for key, value in each.facts.get("settings", {}).items() if key not in taken}
        for each in (ours, theirs)
    ]
    if jobs[0] and jobs[1] and (found := first_difference(jobs[0], jobs[1])):
        return "another job: {0} is {2} there, and {1} here".format(*found)
    if set(ours.listed) != set(theirs.listed):
        return f"its peers file differs: it lists {len(theirs.listed)} sites, and not the same ones"
    return None
