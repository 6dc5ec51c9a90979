"""Edits of the peers file in mid-run."""

import logging
import time
from pathlib import Path

from dminimax.comm.mesh.addresses import Listing, read_listing, short
from dminimax.errors import DminimaxError

_SETTLING_SECONDS = 1.5  # for which a file must stay the same, since it may be half written
_logger = logging.getLogger(__name__)


class Watcher:
    def __init__(self, file: Path, listing: Listing, own: str) -> None:
        self._file, self._listing, self._own = file, listing, own
        self._seen: Listing | str = listing
        self._since: float | None = None

    def change(self) -> Listing | None:
        """The new list, once it has been the same for a while and if nothing is wrong with it."""
        if (found := self._read()) != self._seen:
            self._seen, self._since = found, time.monotonic()
        if self._since is None or time.monotonic() < self._since + _SETTLING_SECONDS:
            return None
        self._since = None
        if isinstance(found, str):
            _logger.warning("the sites stay as they are: %s", found)
            return None
        for what, names in (
            ("adds", found.keys() - self._listing),
            ("drops", self._listing.keys() - found),
        ):
            for name in sorted(names):
                _logger.warning("%s %s the key %s", self._file, what, short(name))
        self._listing = found
        return found

    def _read(self) -> Listing | str:
        try:
            found = read_listing(self._file)
        except DminimaxError as error:
            return str(error)
        if self._own not in found:
            return f"{self._file} lacks this site's own key"
        # A file that was cut short at the end of a line would otherwise expel all below it.
        if (dropped := len(self._listing.keys() - found)) > 1:
            return f"{self._file} drops {dropped} sites at once; drop them one at a time"
        return found
