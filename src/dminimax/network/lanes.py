"""A block of columns on its way to the neighbours and back.

Large tensors travel block by block, so that one block is on the wire while the next is updated,
and each is mixed as it arrives, while it is still in the cache.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from dminimax.network.plan import Plan
from dminimax.network.transport import Transfer, Transport
from dminimax.network.wires import BFloat16, Int8, Wire


class Scratch:
    """Working memory that the lanes of a channel take turns with."""

    def __init__(self, like: Tensor) -> None:
        self._memory = like.new_empty(0)
        self._views: dict[tuple[int, ...], Tensor] = {}

    def take(self, *shape: int) -> Tensor:
        if shape not in self._views:
            size = math.prod(shape)
            if size > len(self._memory):
                self._memory, self._views = self._memory.new_empty(0), {}  # let go, then grow
                self._memory.resize_(size)
            self._views[shape] = self._memory[:size].view(shape)
        return self._views[shape]


class Lane:
    """Exact mixing of several hosted rows."""

    def __init__(self, values: Tensor, transport: Transport, scratch: Scratch) -> None:
        self.values = values
        self.plan: Plan | None = None  # of the round that is posted and not yet mixed
        self._transport, self._scratch = transport, scratch
        self._transfer: Transfer | None = None
        self._copied_rows = len(values)
        self._pool = self._outbox = values.new_empty(0, values.shape[1])

    @property
    def row_bytes(self) -> int:
        return self._pool.shape[1] * self._pool.element_size()

    def expect(self, plan: Plan) -> None:
        """Open a round, in which `send` must follow."""
        self.plan = plan
        self._pool = _with_rows(self._pool, self._copied_rows + plan.incoming)
        if plan.sends or plan.receives:
            inbox = self._pool[self._copied_rows :] if self._copied_rows else self._pool
            self._transfer = self._transport([(peer, inbox[span]) for peer, span in plan.receives])

    def send(self) -> None:
        if self.plan is not None:
            own = self._publish()
            if self._transfer is not None:
                self._transfer.send(self._messages(own, self.plan))

    def wait(self) -> None:
        transfer, self._transfer = self._transfer, None
        if transfer is not None:
            transfer.wait()

    def mix(self) -> None:
        self.wait()
        plan, self.plan = self.plan, None
        assert plan is not None
        self._absorb(plan)

    def _messages(self, own: Tensor, plan: Plan) -> list[tuple[int, Tensor]]:
        if own.shape[0] == 1:
            return [(peer, own) for peer, _ in plan.sends]
        self._outbox = _with_rows(self._outbox, len(plan.outgoing))
        rows = plan.outgoing.to(own.device, non_blocking=True)
        torch.index_select(own, 0, rows, out=self._outbox[: len(rows)])
        return [(peer, self._outbox[span]) for peer, span in plan.sends]

    def _publish(self) -> Tensor:
        """The hosted rows as the neighbours will get them."""
        return _first_rows(self._pool, self._copied_rows).copy_(self.values)

    def _absorb(self, plan: Plan) -> None:
        plan.mix(self.values, self._pool, self._scratch.take(*self.values.shape))


class DirectLane(Lane):
    """Exact mixing of one hosted row, which is sent from where it lives."""

    def __init__(self, values: Tensor, transport: Transport, scratch: Scratch) -> None:
        super().__init__(values, transport, scratch)
        self._copied_rows = 0

    def _publish(self) -> Tensor:
        return self.values

    def _absorb(self, plan: Plan) -> None:
        plan.mix_one(self.values, self._pool)


class NarrowLane(Lane):
    """Mixing through a narrow wire: z ← z + W·q − q, where q is z as it was sent.

    With a `residual` there is error feedback: what one message rounds away joins the next.
    """

    def __init__(
        self,
        values: Tensor,
        transport: Transport,
        scratch: Scratch,
        wire: Wire,
        *,
        residual: Tensor | None = None,
        non_negative: bool = False,
    ) -> None:
        super().__init__(values, transport, scratch)
        self._wire, self._residual, self._non_negative = wire, residual, non_negative
        self._pool = self._outbox = values.new_empty(
            0, wire.width(values.shape[1]), dtype=wire.dtype
        )

    def _publish(self) -> Tensor:
        values, own = self.values, _first_rows(self._pool, self._copied_rows)
        if self._residual is not None:
            values = torch.add(values, self._residual, out=self._scratch.take(*values.shape))
        self._wire.encode(values, own)
        return own

    def _absorb(self, plan: Plan) -> None:
        hosted, columns = self.values.shape
        pooled = hosted + plan.incoming
        memory = self._scratch.take(pooled + hosted, columns)
        pool, spare = memory[:pooled], memory[pooled:]
        self._wire.decode(_first_rows(self._pool, pooled), pool)
        # Not at posting time, so that a checkpoint may fall between posting and mixing.
        if self._residual is not None:
            self._residual.add_(torch.sub(self.values, pool[:hosted], out=spare))
        plan.add_differences(self.values, pool, spare)
        if self._non_negative:  # binds only where a node gives itself almost no weight
            self.values.clamp_(min=0)


def make_lanes(
    tensor: Tensor, blocks: Sequence[slice], kind: str, wire: str, transport: Transport
) -> tuple[Sequence[Lane], dict[str, Tensor]]:
    """A lane for each block, and the error feedback's state if there is any."""
    shared = (transport, Scratch(tensor))
    if wire == "exact" or kind == "scalars":
        exact = DirectLane if len(tensor) == 1 else Lane
        return [exact(tensor[:, block], *shared) for block in blocks], {}
    # Accumulators span many orders of magnitude, most of which int8 would round to zero.
    if wire == "bfloat16" or kind == "non-negative":
        floor = kind == "non-negative"
        lanes = [NarrowLane(tensor[:, b], *shared, BFloat16(), non_negative=floor) for b in blocks]
        return lanes, {}
    residual = torch.zeros_like(tensor)
    lanes = [NarrowLane(tensor[:, b], *shared, Int8(), residual=residual[:, b]) for b in blocks]
    return lanes, {"residual": residual}


def _first_rows(buffer: Tensor, rows: int) -> Tensor:
    """With small tensors, a slice costs as much as the arithmetic."""
    return buffer if buffer.shape[0] == rows else buffer[:rows]


def _with_rows(buffer: Tensor, rows: int) -> Tensor:
    """A buffer grows to the busiest round's needs, and stays."""
    return buffer if buffer.shape[0] >= rows else buffer.new_empty(rows, buffer.shape[1])
