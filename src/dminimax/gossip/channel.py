"""The schedules, which say when the lanes of one [m, d] tensor are sent and mixed.

A move is `begin`; then for each block `open`, an update from its `sources` entry to its
`targets` entry, and `send`; then `finish`.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor

from dminimax.gossip.lanes import Lane
from dminimax.gossip.options import GossipOptions
from dminimax.gossip.plan import Plan

_FRAGMENT_UNIT = 2**14  # columns; a smaller fragment would cost more in calls than it spreads


@dataclass(eq=False)
class Channel:
    """z ← P(W(z + update)), with `gossip_rounds` rounds of W at every `period`-th move.

    Each block has a lane. A channel counts its own moves, so it sees the whole cycle of a
    time-varying graph however seldom its player moves.
    """

    tensor: Tensor
    state: dict[str, Tensor]  # what a checkpoint must hold too
    blocks: Sequence[slice]
    lanes: Sequence[Lane]
    plan_of: Callable[[int], Plan | None]
    period: int
    options: GossipOptions
    project: Callable[[], object] | None
    moves: int = 0
    bytes_sent: float = 0.0  # per node, as if each had a process to itself
    rounds_offered: int = 0  # as many as would have been sent with a period of 1

    def __post_init__(self) -> None:
        self.row_bytes = sum(lane.row_bytes for lane in self.lanes)
        self.sources = self.targets = [self.tensor[:, block] for block in self.blocks]
        if "outgoing" in self.state:
            self.targets = [lane.values for lane in self.lanes]

    def begin(self) -> None:
        self.moves += 1
        self.rounds_offered += self.options.gossip_rounds
        if (plan := self._plan(self.moves)) is not None:
            for lane in self.lanes:  # all first, or the word that we are ready queues behind data
                lane.expect(plan)

    def open(self, index: int) -> None:
        """The block is about to be read."""

    def send(self, index: int) -> None:
        """The block is updated. It stays readable."""
        if (lane := self.lanes[index]).plan is not None:
            lane.encode()
            lane.send()

    def finish(self) -> None:
        for turn in range(self.options.gossip_rounds):
            plan = self._plan(self.moves, turn)
            if plan is None:
                break
            for lane in self.lanes:
                _post(lane, plan)
            for lane in self.lanes:
                lane.mix()
            self.bytes_sent += plan.links_per_node * self.row_bytes
        if self.project is not None:
            self.project()

    def _plan(self, move: int, turn: int = 0) -> Plan | None:
        exchanges, waiting = divmod(move, self.period)
        round_ = (exchanges - 1) * self.options.gossip_rounds + turn
        return None if waiting else self.plan_of(round_)


class OverlappedChannel(Channel):
    """The targets travel between moves, while the next gradient is computed.

    For a method's state they are the sources too, so s ← W·s + update. A player's targets are a
    copy, so z ← P(W(z + the previous update)). Otherwise its gradient would be taken after the
    node's own whole step: nodes then fit their own data, and on label-split MNIST the averaged
    model loses five points.
    """

    _next_plan: Plan | None = None

    def begin(self) -> None:
        if not self.moves:  # the player may have been loaded since the copy was made
            for lane in self.lanes:
                lane.values.copy_(lane.mixed)
        self.moves += 1
        self.rounds_offered += 1
        plan, self._next_plan = self._plan(self.moves), self._plan(self.moves + 1)
        for lane in self.lanes:
            _post(lane, plan)
        if plan is not None:
            self.bytes_sent += plan.links_per_node * self.row_bytes
        if self.project is not None:  # it needs all the blocks
            for lane in self.lanes:
                lane.mix()
            self.project()

    def open(self, index: int) -> None:
        """Block by block, so that the wire does not fall idle."""
        if self.project is None:
            self.lanes[index].mix()

    def send(self, index: int) -> None:
        _post(self.lanes[index], self._next_plan)

    def finish(self) -> None:
        pass


class StreamedChannel(Channel):
    """For local steps: the lanes take turns, and each is mixed `delay` moves after it is sent.

    They hold `fragments`, whatever the blocks are. Their messages are part of the state, so a
    checkpoint may fall while one is in flight.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        count = len(self.lanes)
        self._turns = [(lane, i * self.period // count) for i, lane in enumerate(self.lanes)]

    def begin(self) -> None:
        if not self.moves and "trail" in self.state:  # the player may have been loaded since
            self.state["trail"].copy_(self.tensor)
        for lane, head_start in self._turns:  # after a load, what was in flight is sent again
            exchanges, age = divmod(self.moves + head_start, self.period)
            if exchanges and age < self.options.delay:
                _post(lane, self.plan_of(exchanges - 1), is_encoded=True)
        self.moves += 1
        self.rounds_offered += 1

    def send(self, index: int) -> None:
        pass

    def finish(self) -> None:
        for lane, head_start in self._turns:
            exchanges, age = divmod(self.moves + head_start, self.period)
            if age == self.options.delay % self.period:
                lane.mix()
            if age == 0:
                lane.encode(self.options.outer_momentum)  # which acts also with no neighbour
                if (plan := self.plan_of(exchanges - 1)) is not None:
                    _post(lane, plan, is_encoded=True)
                    self.bytes_sent += plan.links_per_node * lane.row_bytes
                if not self.options.delay:
                    lane.mix()
        if self.project is not None:
            self.project()


def fragments(columns: int, most: int) -> list[slice]:
    units = -(-columns // _FRAGMENT_UNIT)
    count = min(most, units)
    edges = [units * index // count * _FRAGMENT_UNIT for index in range(count)]
    return [slice(*pair) for pair in itertools.pairwise([*edges, columns])]


def _post(lane: Lane, plan: Plan | None, *, is_encoded: bool = False) -> None:
    """Unless it is on its way already."""
    if plan is not None and lane.plan is None:
        lane.expect(plan)
        if not is_encoded:
            lane.encode()
        lane.send()
