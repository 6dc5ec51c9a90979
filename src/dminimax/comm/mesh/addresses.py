"""The list of sites: one host:port each, in node order."""

import ipaddress
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from dminimax.errors import DminimaxError, OptionError
from dminimax.files.opening import TextFile

MOST_SITES = 10_000
_ADDRESS = re.compile(r"(?:\[([\da-f:.]+)\]|([\w-]{1,63}(?:\.[\w-]{1,63})*\.?)):(\d{1,5})", re.A)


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


def read_addresses(peers: object) -> list[Address]:
    """From a file or a list. A file may have empty lines, comments and a spreadsheet's padding."""
    if isinstance(peers, str | os.PathLike):
        origin, unit = str(peers), "line"
        with TextFile(Path(peers).expanduser(), 2**22, "save it as UTF-8").open() as stream:
            entries = [line.partition("#")[0].strip("\t\n \xa0\"',;") or None for line in stream]
    elif isinstance(peers, Sequence):
        origin, unit, entries = "peers", "entry", list(map(str, peers))
    else:
        raise OptionError(f"peers must be a file, or a list of host:port, not {peers!r}")
    places: dict[Address, int] = {}
    for place, entry in enumerate(entries, start=1):
        if entry is not None:
            address = _parse(entry, f"{origin}, {unit} {place}")
            if (first := places.setdefault(address, place)) != place:
                raise DminimaxError(f"{origin}, {unit} {place}: {address} repeats {unit} {first}")
    if not 0 < len(places) <= MOST_SITES:
        raise DminimaxError(f"{origin} lists {len(places):,} sites, not 1 to {MOST_SITES:,}")
    return list(places)


def _parse(entry: str, where: str) -> Address:
    match = _ADDRESS.fullmatch(entry.lower())
    if not match or not 0 < int(match[3]) < 2**16:
        raise DminimaxError(
            f"{where}: {entry[:80]!r} is not one host:port with a port from 1 to 65535, such as "
            "10.0.0.1:7000"
        )
    return Address(match[1] or match[2], int(match[3]))
