"""The gossip of one [m, d] tensor, round after round."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from torch import Tensor

from dminimax.methods.workspace import Update
from dminimax.network.lanes import Lane
from dminimax.network.plan import Plan


class Channel:
    """z ← P(W(z + update)), with `rounds` rounds of W at every `every`-th move.

    A channel counts its own moves, so it sees the whole cycle of a time-varying graph however
    seldom its player moves.
    """

    def __init__(
        self,
        lanes: Sequence[Lane],
        *,
        plan_of: Callable[[int], Plan],
        every: int,
        rounds: int,
        project: Callable[[], object] | None,
        state: dict[str, Tensor],
    ) -> None:
        self.moves = 0
        self.bytes_sent = 0.0  # per node, as if each had a process to itself
        self.state = state  # what a checkpoint must hold beside the tensor
        self._lanes, self._plan_of, self._project = lanes, plan_of, project
        self._every, self._rounds = every, rounds
        self._row_bytes = sum(lane.row_bytes for lane in lanes)

    def start(self, update: Update) -> None:
        """Call `update(index, block)` on each block and send it off. The tensor stays readable."""
        self.moves += 1
        if (plan := self._plan(self.moves)) is not None:
            for lane in self._lanes:  # all first, or the word that we are ready queues behind data
                lane.expect(plan)
        for index, lane in enumerate(self._lanes):
            update(index, lane.values)
            lane.send()

    def finish(self) -> None:
        for turn in range(self._rounds):
            plan = self._plan(self.moves, turn)
            if plan is None:
                break
            self._post_missing(plan)
            for lane in self._lanes:
                lane.mix()
            self.bytes_sent += plan.links_per_node * self._row_bytes
        if self._project is not None:
            self._project()

    def settle(self) -> None:
        """Wait until nothing is in flight."""
        for lane in self._lanes:
            lane.wait()

    def reset(self) -> None:
        """Forget what was posted, before the tensor is given other values."""
        self.settle()
        for lane in self._lanes:
            lane.plan = None

    def _plan(self, move: int, turn: int = 0) -> Plan | None:
        exchanges, waiting = divmod(move, self._every)
        return None if waiting else self._plan_of((exchanges - 1) * self._rounds + turn)

    def _post_missing(self, plan: Plan | None) -> None:
        for lane in self._lanes:
            _post(lane, plan)


class OverlappedChannel(Channel):
    """z ← W·z + update: z travels between moves, while the next gradient is computed."""

    def start(self, update: Update) -> None:
        self.moves += 1
        plan, next_plan = self._plan(self.moves), self._plan(self.moves + 1)
        self._post_missing(plan)
        for index, lane in self._mixed(plan):
            update(index, lane.values)
            _post(lane, next_plan)
        if plan is not None:
            self.bytes_sent += plan.links_per_node * self._row_bytes

    def finish(self) -> None:
        pass

    def _mixed(self, plan: Plan | None) -> Iterator[tuple[int, Lane]]:
        """Each lane as soon as it is mixed, so that the wire does not fall idle."""
        for index, lane in enumerate(self._lanes):
            if plan is not None:
                lane.mix()
            yield index, lane


class DelayedChannel(OverlappedChannel):
    """z ← P(W(z + the previous update)), for a player. The lanes hold z + update, which travels.

    Under z ← W·z + update, a gradient would be taken after the node's own whole step. Nodes then
    fit their own data, and on label-split MNIST the averaged model loses five points.
    """

    def __init__(self, blocks: Sequence[Tensor], lanes: Sequence[Lane], **options: Any) -> None:
        super().__init__(lanes, **options)
        self._blocks = blocks

    def start(self, update: Update) -> None:
        if not self.moves:
            self._load_lanes()
        super().start(update)

    def _mixed(self, plan: Plan | None) -> Iterator[tuple[int, Lane]]:
        for index, lane in super()._mixed(plan):
            self._blocks[index].copy_(lane.values)
            if self._project is None:
                yield index, lane
        if self._project is not None:  # it needs all the blocks
            self._project()
            self._load_lanes()
            yield from enumerate(self._lanes)

    def _load_lanes(self) -> None:
        for lane, block in zip(self._lanes, self._blocks, strict=True):
            lane.values.copy_(block)


def _post(lane: Lane, plan: Plan | None) -> None:
    if plan is not None and lane.plan is None:
        lane.expect(plan)
        lane.send()
