"""The list of sites: a `host:port` each, or that or a dash and then a key's fingerprint."""

import ipaddress
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from dminimax.errors import DminimaxError, OptionError
from dminimax.files.opening import TextFile

MOST_SITES, MOST_KEYS = 10_000, 256
_ADDRESS = re.compile(r"(?:\[([\da-f:.]+)\]|([\w-]{1,63}(?:\.[\w-]{1,63})*\.?)):(\d{1,5})", re.A)
_FINGERPRINT = re.compile(r"[\da-f]{64}", re.A)


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"


Listing = dict[str, Address | None]
"""In order, by fingerprint, or without keys by place. A site that opens no port has None."""


def read_listing(peers: object) -> Listing:
    """From a file or a list. A file may have empty lines, comments and a spreadsheet's padding."""
    if isinstance(peers, str | os.PathLike):
        origin, unit = str(peers), "line"
        with TextFile(Path(peers).expanduser(), 2**22, "save it as UTF-8").open() as stream:
            entries = [line.partition("#")[0] for line in stream]
    elif isinstance(peers, Sequence):
        origin, unit, entries = "peers", "entry", list(map(str, peers))
    else:
        raise OptionError(f"peers must be a file, or a list of host:port, not {peers!r}")
    listing: Listing = {}
    places: dict[object, int] = {}
    for place, entry in enumerate(entries, start=1):
        if not (words := re.findall(r"[^\s\"',;]+", entry.lower())):
            continue
        where, is_keyed = f"{origin}, {unit} {place}", len(words) == 2
        if is_keyed and not _FINGERPRINT.fullmatch(words[1]):
            raise DminimaxError(
                f"{where}: {words[1][:80]!r} is not a fingerprint, which has 64 hexadecimal digits"
            )
        if listing and is_keyed != has_keys(listing):
            raise DminimaxError(f"{where}: give every site a fingerprint, or none")
        is_closed = is_keyed and words[0] in "-–—"
        address = None if is_closed else parse(words[0] if is_keyed else " ".join(words), where)
        name = words[1] if is_keyed else str(len(listing))
        for each in filter(None, (address, name)):
            if (first := places.setdefault(each, place)) != place:
                raise DminimaxError(f"{where}: {each} repeats {unit} {first}")
        listing[name] = address
    most = MOST_KEYS if has_keys(listing) else MOST_SITES
    if not 0 < len(listing) <= most:
        raise DminimaxError(f"{origin} lists {len(listing):,} sites, not 1 to {most:,}")
    if len(listing) > 1 and not any(listing.values()):
        raise DminimaxError(f"{origin} lists no site with a port, so no two can connect")
    return listing


def has_keys(listing: Listing) -> bool:
    return len(next(iter(listing), "")) == 64


def parse(entry: str, where: str) -> Address:
    match = _ADDRESS.fullmatch(entry.lower())
    if not match or not 0 < int(match[3]) < 2**16:
        raise DminimaxError(
            f"{where}: {entry[:80]!r} is not one host:port with a port from 1 to 65535, such as "
            "10.0.0.1:7000"
        )
    return Address(match[1] or match[2], int(match[3]))


def short(name: str) -> str:
    return f"{name[:12]}…"
