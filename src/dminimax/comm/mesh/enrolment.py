"""The register, which gives each key its node's number for good, and how a site comes by it."""

import json
import logging
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from pydantic import TypeAdapter

from dminimax.comm.mesh.addresses import Listing, short
from dminimax.comm.mesh.identity import Identity
from dminimax.comm.mesh.port import Unlisted
from dminimax.comm.mesh.probes import Answer, ask, probing
from dminimax.errors import DminimaxError
from dminimax.files.storage import write_whole

_logger = logging.getLogger(__name__)


class Register(NamedTuple):
    """The first `founders` keys are those of the first start, which size the run's graph."""

    keys: tuple[str, ...]
    founders: int

    def save(self, file: Path) -> None:
        write_whole(file, json.dumps({"format": 1, **self._asdict()}, indent=1).encode())


def saved_register(file: Path | None) -> Register | None:
    if file is None or not file.exists():
        return None
    try:
        saved = json.loads(file.read_bytes())
        if saved["format"] == 1:
            return TypeAdapter(Register).validate_python((saved["keys"], saved["founders"]))
    except (OSError, KeyError, TypeError, ValueError):
        raise DminimaxError(f"{file} is damaged; delete it, and a live site will send it") from None
    raise DminimaxError(f"{file} was written by a newer dminimax; upgrade it")


def enrol(listing: Listing, own: Identity, deadline: float, patience: float) -> Register:
    """That of the sites that are running, once it has this key. With none, the file's order."""

    def answer_of(name: str) -> Answer | OSError:
        try:
            with probing(others[name], own, name, deadline) as connection:
                return ask(connection)[0]
        except OSError as error:
            return error

    others = {n: address for n, address in listing.items() if address and n != own.fingerprint}
    latest, has_told = time.monotonic() + patience, False
    while True:
        with ThreadPoolExecutor(32) as pool:
            heard = list(pool.map(answer_of, others))
        running = [each for each in heard if isinstance(each, Answer) and each.founders]
        for answer in (each for each in running if own.fingerprint in each.register):
            return Register(answer.register, answer.founders)
        if not running and not any(isinstance(each, Unlisted) for each in heard):
            return Register(tuple(listing), len(listing))
        cause = f"not all the running sites list this site's key, {short(own.fingerprint)}"
        if time.monotonic() > latest:
            raise DminimaxError(f"cannot join: after start_timeout ({patience:g} s), {cause}")
        if not has_told:
            _logger.warning("waiting, as %s", cause)
        has_told = True
        time.sleep(0.25)
