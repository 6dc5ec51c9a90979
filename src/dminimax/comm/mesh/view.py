"""What follows from the sites' records: who is alive, who should be linked, and the lineup.

Each site floods a record of itself, with the links that it has. The living are those whom links
lead to. So no site declares another dead, and two parts are one as soon as a link joins them.
"""

import bisect
import hashlib
from collections import Counter
from collections.abc import Collection
from functools import cached_property
from typing import NamedTuple

from dminimax.comm.mesh.lineup import Lineup, Progress, without
from dminimax.comm.mesh.wiring import NodeIds, Pair, bridged, pairs_over
from dminimax.graphs import Graph


class Record(NamedTuple):
    version: int
    instance: str  # of the process
    links: NodeIds = ()
    unreachable: NodeIds = ()  # the live nodes whose last call failed
    is_ready: bool = False  # to train
    has_begun: bool = False  # this process has been in a lineup
    run: str = ""
    round: int = 0  # that it has halted for, or is training in
    progress: Progress = Progress()  # when it halted
    lineup: str = ""  # the one that it has derived in this round
    has_state: bool = False  # that of the lineup
    mask_key: str = ""
    # The rest is for sites with keys of their own.
    register: tuple[str, ...] = ()  # the fingerprint of each node's key
    listed: tuple[str, ...] = ()  # in this site's peers file
    is_closed: bool = False  # it opens no port
    key: str = ""
    signature: str = ""


Records = dict[int, Record]


class View:
    """It holds until one of the records changes."""

    def __init__(self, graph: Graph, quorum: int | None, node: int, records: Records) -> None:
        self._graph, self._quorum, self._node, self._records = graph, quorum, node, records
        self._size = len(records[node].register) or graph.size

    @cached_property
    def expelled(self) -> set[int]:
        """Those whom a member does not list. Of two that drop each other, the one goes whom more
        have dropped. Once the run has begun, a site has no say until it has joined."""
        records, out = self._records, set[int]()
        if not (register := records[self._node].register):
            return out
        heard = self._reached(records)
        judges = [node for node in heard if records[node].has_begun] or heard
        unlisted = {judge: self.unlisted_by(judge) for judge in judges}
        while votes := Counter(n for j in judges if j not in out for n in unlisted[j] - out):
            out.add(max(votes, key=lambda node: (votes[node], node)))
        return out & set(range(len(register)))

    def unlisted_by(self, node: int) -> set[int]:
        register, listed = self._records[self._node].register, set(self._records[node].listed)
        return {number for number, name in enumerate(register) if name not in listed}

    @cached_property
    def admitted(self) -> NodeIds:
        """All that may be members."""
        return without(range(self._size), self.expelled)

    @cached_property
    def newcomers(self) -> tuple[str, ...]:
        """The keys that have no number yet, and that all members list."""
        lists = [self._records[node].listed for node in self.members] or [()]
        known = set(self._records[self._node].register)
        return tuple(
            key for key in lists[0] if key not in known and all(key in own for own in lists)
        )

    @cached_property
    def quorum(self) -> int:
        """As many members as it would take for this site's own list."""
        listed = set(self.admitted) | self.expelled - self.unlisted_by(self._node)
        return self._quorum or len(listed) // 2 + 1

    @cached_property
    def has_quorum(self) -> bool:
        return bool(self.members) and self.is_quorum(self.members)

    def is_quorum(self, nodes: NodeIds) -> bool:
        """Of each one's list. A key counts once it has a number."""
        if self._quorum is not None:
            return len(nodes) >= self._quorum
        return all(2 * len(nodes) > self._size - len(self.unlisted_by(node)) for node in nodes)

    @cached_property
    def live(self) -> NodeIds:
        return self._reached(self._records.keys() - self.expelled)

    @cached_property
    def run(self) -> str:
        """That of the sites that have begun, or else of the most advanced checkpoint."""
        known = [r for node in self.live if (r := self._records[node]).is_ready and r.run]
        return max(known, key=lambda r: (r.has_begun, self._rank(r.progress))).run if known else ""

    @cached_property
    def ready(self) -> NodeIds:
        """A site that comes with the checkpoint of another run never counts, nor one that has
        yet to list a live site."""
        records = ((node, self._records[node]) for node in self.live)
        return tuple(
            n
            for n, r in records
            if r.is_ready and (r.has_begun or r.run in ("", self.run))
            if not r.register or self.unlisted_by(n).isdisjoint(self.live)
        )

    @cached_property
    def members(self) -> NodeIds:
        """Those that this site would train with."""
        if self._node not in self.ready:
            return ()
        return self.live if self.ready == self.live else self._reached(set(self.ready))

    @cached_property
    def highest_round(self) -> int:
        return max((self._records[node].round for node in self.members), default=0)

    @cached_property
    def wanted(self) -> set[int]:
        """The live nodes that this one should have links to. Who is not ready has the next."""
        starting = [(node, self._after(node)) for node in without(self.live, self.ready)]
        pairs = (*self._pairs(self.ready), *starting)
        return {end for each in pairs if self._node in each for end in each} - {self._node}

    @cached_property
    def sought(self) -> NodeIds:
        """The absent nodes that this one looks for: its neighbours, and those up to the next live
        one. So each is sought by some site, and few sites seek any one."""
        node, size = self._node, len(self.admitted) + len(self.expelled)
        gap = (self._after(node) - node - 1) % size
        pairs = pairs_over(self._graph, self.admitted)
        neighbours = (sum(each) - node for each in pairs if node in each)
        following = ((node + k) % size for k in range(1, gap + 1))
        return without({*neighbours, *following}, {*self.live, *self.expelled})

    @cached_property
    def missing_links(self) -> list[Pair]:
        return [each for each in self._pairs(self.members) if not self._is_up(each)]

    @cached_property
    def lineup(self) -> Lineup | None:
        """None until a quorum has halted for one round, and tried the links that it needs."""
        records = {node: self._records[node] for node in self.members}
        if not self.has_quorum or any(r.round < self.highest_round for r in records.values()):
            return None
        pairs, missing = self._pairs(self.members), self.missing_links
        if not all(b in records[a].unreachable or a in records[b].unreachable for a, b in missing):
            return None
        if missing:
            ends = ((node, other) for node in records for other in records[node].links)
            spare = [(a, b) for a, b in ends if a < b and b in records and self._is_up((a, b))]
            pairs = bridged(self.members, filter(self._is_up, pairs), spare)
        states = {node: record.progress for node, record in records.items()}
        best = max(sorted(states.values(), key=lambda state: state.mark), key=self._rank)
        holders = tuple(n for n, s in states.items() if s[:3] == best[:3])
        register = self._records[self._node].register + self.newcomers
        lives = [record.instance for record in records.values()]
        terms = (self.highest_round, lives, states, pairs, register)
        identity = hashlib.sha256(repr(terms).encode()).hexdigest()[:16]
        is_whole = len(holders) == self._graph.size and not missing
        progress = best._replace(
            is_exact=is_whole and all(state.is_exact for state in states.values()),
            is_leaving=any(state.is_leaving for state in states.values()),
        )
        members, keys = self.members, tuple(record.mask_key for record in records.values())
        return Lineup(
            self.highest_round,
            identity,
            members,
            keys,
            register,
            pairs,
            bool(missing),
            holders,
            progress,
        )

    def _rank(self, progress: Progress) -> tuple[int, int]:
        """Majorities make one history, in which a later step is simply better. There a site that
        is cut off credits its last steps to sites that never took them, so work would mislead."""
        is_majority = self._quorum is None or 2 * self._quorum > self._size
        return (progress.step, progress.work) if is_majority else (progress.work, progress.step)

    def _pairs(self, nodes: NodeIds) -> tuple[Pair, ...]:
        return pairs_over(self._graph, nodes, tuple(n for n in nodes if self._records[n].is_closed))

    def _after(self, node: int) -> int:
        return self.live[bisect.bisect(self.live, node) % len(self.live)]

    def _is_up(self, ends: Pair) -> bool:
        first, second = ends
        return second in self._records[first].links and first in self._records[second].links

    def _reached(self, through: Collection[int]) -> NodeIds:
        records, seen = self._records, {self._node}
        for node in (found := [self._node]):
            for other in records[node].links:
                if other not in seen and other in through and node in records[other].links:
                    seen.add(other)
                    found.append(other)
        return tuple(sorted(found))
