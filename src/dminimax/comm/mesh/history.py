"""A line in the log for each loss and return, and a row for the report's timeline."""

import logging
import time
from typing import Any

from dminimax.comm.mesh.lineup import Lineup, Progress, named, without
from dminimax.comm.mesh.view import Records, View

_logger = logging.getLogger(__name__)


class History:
    """`absent_since` has the step at which this site last trained with each absent node."""

    def __init__(self, rows: list[dict[str, Any]]) -> None:
        self.absent_since: dict[int, int] = {}
        self._rows = rows
        self._instances: dict[int, str] = {}

    def add(
        self, lineup: Lineup, before: Progress, donor: int | None, records: Records, view: View
    ) -> None:
        members, step = lineup.members, lineup.progress.step
        absent = without(view.admitted, members)
        if not self._rows:
            events = [f"starting without {named(absent)}"] if absent else []
        else:
            gone = without(self._rows[-1]["live"], {*members, *view.expelled})
            left = [node for node in gone if not records[node].is_ready]
            new = [n for n in members if records[n].instance != self._instances.get(n)]
            back = sorted({*without(members, self._rows[-1]["live"]), *new})
            changes = {
                "lost": without(gone, left),
                "gone": left,
                "expelled": sorted(view.expelled.intersection(self._rows[-1]["live"])),
                "back": [node for node in back if node in self._instances],
                "here": [node for node in back if node not in self._instances],
            }
            events = [f"{named(who, verb=True)} {what}" for what, who in changes.items() if who]
        # One that was only a step or two behind in the same lineup has not been away.
        was_away = not self._rows or before.lineage != lineup.progress.lineage
        has_caught_up = donor is not None and was_away
        if has_caught_up and step > 0:
            events.append(f"caught up from node {donor}")
            split = max(self.absent_since.get(node, before.step) for node in lineup.holders)
            if split < before.step:
                events.append(
                    f"steps {split + 1} to {before.step} are dropped, since "
                    f"{named(lineup.holders)} did more work meanwhile; going on"
                )
        for event in events:
            _logger.warning(
                "%s at step %d; %d of %d are live", event, step, len(members), len(view.admitted)
            )
        self._instances |= {node: records[node].instance for node in members}
        self.absent_since = {node: min(step, self.absent_since.get(node, step)) for node in absent}
        if (joins := has_caught_up or not self._rows) or events:
            row = {"step": step, "time": time.time(), "live": [*members], "joins": joins}
            keys = {"keys": [lineup.register[node] for node in members]} if lineup.register else {}
            self._rows.append(row | keys)
