"""How sites get from one lineup to the next. It has no socket, thread or clock.

A site that misses a message, or hears of a newcomer or of a later round, finishes its step and
halts. Once a quorum has halted for one round, each derives the same lineup, and says so. The state
goes from its holders to the others, and the lineup begins when every member has it. A site derives
one lineup in a round at most, so two that have a member in common follow each other.
"""

import zlib
from collections import Counter
from typing import NamedTuple

from dminimax.comm.mesh.addresses import short
from dminimax.comm.mesh.lineup import Lineup, Progress, named, without
from dminimax.comm.mesh.linker import Link, Linker, Status
from dminimax.comm.mesh.roster import Roster
from dminimax.comm.mesh.view import Record
from dminimax.errors import DminimaxError, NoQuorum
from dminimax.graphs import Graph


class Key(NamedTuple):
    """Names a message, so that only one from the same call in the same lineup is taken for it."""

    round: int
    calls: int
    digest: int
    tag: str
    turn: int


class Protocol(Linker):
    """After `halt`, a site waits for a `proposal`, fetches or serves its state, and calls `hold`.
    That ends in a `lineup`, in another proposal, or in a `failure`.

    Attributes:
        mismatch: a neighbour has made other calls than this site.
    """

    def __init__(
        self, roster: Roster, graph: Graph, first: Record, now: float, timeout: float
    ) -> None:
        super().__init__(roster, graph, first, now)
        self.proposal: Lineup | None = None
        self.lineup: Lineup | None = None
        self.failure: DminimaxError | None = None
        self.mismatch: str | None = None
        self._timeout, self._call = timeout, ""
        self._progress: Progress | None = None  # while it is halted
        self._routes: dict[int, Link] = {}
        self._turns: Counter[tuple[str, int, str]] = Counter()
        self._moved = self._halted = self._quorate = now  # when each last was so

    @property
    def is_intact(self) -> bool:
        return self.lineup is not None and self.lineup.round == self.status.round

    @property
    def is_over(self) -> bool:
        """A departure ends nothing until a message is missed, so sites may finish in any order."""
        lineup, view = self.lineup, self.view
        if lineup is None or lineup.round < max(self.status.round, view.highest_round):
            return True
        if self.is_expelled or view.newcomers or not view.expelled.isdisjoint(lineup.members):
            return True
        if not view.is_quorum(lineup.members):  # it has numbered keys whose sites are yet to come
            return True
        if view.members == lineup.members:
            return lineup.is_improvised and not view.missing_links
        return not set(lineup.members).issuperset(view.members)

    def halt(self, progress: Progress) -> None:
        self._progress, self._halted, self._quorate = progress, self.now, self.now
        self.lineup = self.failure = self.mismatch = None
        self._publish(run=self.own.run or progress.run)
        self._enter(self.own.round and self.own.round + 1)
        self._react()

    def hold(self, proposal: Lineup) -> None:
        """This site has the proposal's state, whether or not the proposal still stands."""
        if self._progress is not None:
            own, kept = self._progress, proposal.progress
            is_exact = own.is_exact and self.node in proposal.holders
            self._progress = kept._replace(is_exact=is_exact, is_leaving=own.is_leaving)
        if proposal == self.proposal:
            self._publish(has_state=True)
        elif self._progress is not None and self.node not in proposal.holders:
            self._enter(self.own.round + 1)  # its record tells of the state that it had before
        self._react()

    def withdraw(self) -> None:
        """Until it halts again, the others go on without this site."""
        self.miss()
        self._progress = self.proposal = None
        self._publish(is_ready=False)

    def note(self, call: str, detail: str = "") -> None:
        round_, calls, digest, _ = self.status
        self.status = Status(round_, calls + 1, zlib.crc32(f"{call}{detail}".encode(), digest))
        self._call, self._moved = call, self.now
        self._turns.clear()

    def wait(self, is_waiting: bool) -> None:
        self.status, self._moved = self.status._replace(is_waiting=is_waiting), self.now

    def route(self, way: str, node: int, tag: str, round_: int) -> tuple[Link, Key] | None:
        """For the next message to or from a neighbour. None once this site has left that round."""
        if round_ < self.status.round:
            return None
        self._turns[way, node, tag] += 1
        return self._routes[node], Key(*self.status[:3], tag, self._turns[way, node, tag])

    def is_vain(self, link: Link, key: Key) -> bool:
        """Whether it is clear that a message which has not come never will."""
        theirs = link.status
        if not link.is_up or max(theirs.round, self.status.round) > key.round:
            return True
        if theirs.round < key.round or theirs.calls < key.calls or theirs[:3] == key[:3]:
            return False
        self.mismatch = f"node {link.greeting.node} has not made the same call of {self._call}"
        return True

    def miss(self) -> None:
        """The site sends nothing more in this lineup, and says so."""
        if self.status.round == self.own.round > 0:
            self._announce(self.own.round + 1)
            self._react()

    def tick(self, *, is_backlogged: bool = False) -> None:
        """It `is_backlogged` if a neighbour's messages wait for this site to take them."""
        is_awaited = is_backlogged or any(each.status.is_waiting for each in self.links.values())
        if self.status.is_waiting:
            self._moved = self.now
        elif is_awaited and self.now > self._moved + self._timeout and self._progress is None:
            self.withdraw()  # its step hangs, though it is alive
        if self.lineup is not None and not self.is_over:
            for node in without(self.links, [*self.view.wanted, *self._routes]):
                is_settled = self.now > self.links[node].since + self._roster.deadline
                if node in self.lineup.members and is_settled:
                    self._drop(node)
        super().tick()

    def refusal(self) -> DminimaxError | None:
        """Why the others will not have this site, which has not begun."""
        cause = self.admission.verdict(len(self.view.live), self.now)
        if self.is_expelled:
            cause = "a member's peers file does not list this site's key"
        elif lacking := sorted(self.view.unlisted_by(self.node).intersection(self.view.live)):
            cause = f"this site's peers file lacks a member's key, {self.name_of(lacking[0])}"
        elif self.own.is_ready and self.node not in self.view.ready:
            cause = (
                f"this site's checkpoint is of another run than that of {named(self.view.ready)}. "
                "Give it a new folder"
            )
        return DminimaxError(f"cannot join: {cause}") if cause else None

    def differences(self) -> set[str]:
        """Between this site's list and those of the live sites, in words."""
        found = set()
        for node in self.view.live if self.own.listed else ():
            for name in set(self.own.listed) ^ set(self.records[node].listed):
                does = "does not list" if name in self.own.listed else "lists"
                found.add(
                    f"the peers files differ: unlike this site, node {node} {does} {short(name)}"
                )
        return found

    def _react(self) -> None:
        self._expel()
        if self._progress is not None:
            if failure := self._failure(self._progress):
                self.failure, self._progress = failure, None
                self.withdraw()
            elif self.own.round or self._may_start():
                self._agree()
        super()._react()

    def _failure(self, progress: Progress) -> DminimaxError | None:
        if not self.own.has_begun and (refusal := self.refusal()):
            return refusal
        if self.is_expelled:
            return DminimaxError(
                "this site is expelled: a member's peers file no longer lists its key"
            )
        members, quorum, size = self.view.members, self.view.quorum, len(self.view.admitted)
        key, patience = "timeout", 0.0 if progress.is_leaving else self._timeout
        if not self.own.has_begun:
            key, patience = "start_timeout", self._roster.start_timeout
        if self.view.has_quorum:
            self._quorate = self.now
        elif self.now >= self._quorate + patience and not self._is_outvoted():
            absent, refusals = without(self.view.admitted, members), self.admission.refusals
            causes = [f"; {refusals[node].cause}" for node in absent if node in refusals]
            who = f"{named(absent, verb=True)} missing" if absent else "the peers files differ"
            return NoQuorum(
                f"after {key} ({patience:g} s) there are {len(members)} of {size} sites, and "
                f"quorum is {quorum}: {who}{''.join(causes[:1])}"
            )
        return None

    def _may_start(self) -> bool:
        if self.view.members == self.view.admitted or self.view.highest_round:
            return True
        is_late = self.now >= self._halted + self._roster.start_timeout
        return is_late and self.view.has_quorum and not self._is_outvoted()

    def _is_outvoted(self) -> bool:
        """Then a verdict is near, which says more than a timeout."""
        return not self.own.has_begun and len(self.admission.standing(self.now)) >= len(
            self.view.live
        )

    def _agree(self) -> None:
        if (latest := max(1, self.status.round, self.view.highest_round)) > self.own.round:
            self._enter(latest)
        lineup = self.view.lineup
        level = [r for n in self.view.members if (r := self.records[n]).round == self.own.round]
        if {record.lineup for record in level} - {"", lineup and lineup.id}:
            self._enter(self.own.round + 1)
            self._agree()
        elif lineup is not None and self.proposal is None:
            self.proposal = lineup
            self._routes = {node: self.links[node] for node in lineup.neighbours(self.node)}
            self._publish(lineup=lineup.id)
        elif lineup is not None and all(record.has_state for record in level):
            self.lineup, self._progress = lineup, None
            self._publish(has_begun=True, run=lineup.run)
            self._learn(lineup.register)

    def _enter(self, round_: int) -> None:
        assert self._progress is not None
        self.proposal, progress = None, self._progress
        self._announce(round_)
        self._publish(is_ready=True, round=round_, progress=progress, lineup="", has_state=False)

    def _announce(self, round_: int) -> None:
        self.status = Status(round_, is_waiting=self.status.is_waiting)
        self._turns.clear()
        self._flood("status", self.status)
