"""A run of columns on its way to the neighbours and back.

Large tensors travel in several lanes, so that one is on the wire while the next is updated, and
each is mixed as it arrives, while it is still in the cache. The functions are its passes, each
of which may be compiled into one kernel. Through a codec, with q the values z as they were sent,

    z ← z + W·q − q

keeps the nodes' mean whatever the rounding, and whatever steps came between sending and mixing.
"""

from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor

from dminimax.comm.transport import Messages, Transfer
from dminimax.gossip.codecs import Codec, Encoded
from dminimax.gossip.plan import Plan, Turn

Fuse = Callable[[Callable[..., None]], Callable[..., None]]
TRAIL_RATE = 0.1  # so outer momentum remembers about ten exchanges


class Lane:
    """`values` pass through `codecs` into `message`, which is sent, and W·values go to `mixed`.

    Both are the tensor's columns, unless the values are an "outgoing" copy among the `vectors`,
    which are what else the passes keep of the tensor's size. With no codecs the values are the
    message, so they must not change until they are mixed.
    """

    def __init__(
        self,
        tensor: Tensor,
        vectors: Mapping[str, Tensor],
        columns: slice,
        codecs: Sequence[Codec],
        message: Tensor,
        connect: Callable[[Messages], Transfer],
        fuse: Fuse,
        *,
        is_non_negative: bool,
        is_delayed: bool,
    ) -> None:
        vectors = dict(vectors)
        values = vectors.pop("outgoing", tensor)
        self.values = self.mixed = values[:, columns]
        if values is not tensor:
            vectors["mixed"], self.mixed = tensor, tensor[:, columns]
        message = message if codecs else self.values
        self.row_bytes = message.shape[1] * message.element_size()
        self.plan: Plan | None = None  # of the round that is posted and not yet mixed
        self._message, self._codecs, self._is_delayed = message, codecs, is_delayed
        self._connect, self._is_non_negative = connect, is_non_negative
        self._encode, self._decode_and_mix = fuse(encode), fuse(decode_and_mix)
        self._running_mean = fuse(running_mean)
        self._transfer: Transfer | None = None
        # Several hosted rows join the received ones in the pool. One is sent from where it lives.
        self._copied_rows = len(message) if len(message) > 1 else 0
        self._outbox = message.new_empty(0, message.shape[1])
        self._make_pool(max(1, self._copied_rows) if codecs else 0)
        self._pieces: list[tuple[object, ...]] = []
        start = columns.start
        for codec, part in zip(codecs, self._parts(message), strict=True):
            cut, start = slice(start, start + codec.columns), start + codec.columns
            views = {name: codec.view(vector[:, cut]) for name, vector in vectors.items()}
            self._pieces.append((codec.view(values[:, cut]), views, part, codec))

    def expect(self, plan: Plan) -> None:
        """Open a round, in which `send` must follow."""
        self.plan = plan
        if len(self._pool) < self._copied_rows + plan.incoming:
            self._make_pool(self._copied_rows + plan.incoming)
        if plan.sends or plan.receives:
            inbox = self._pool[self._copied_rows :] if self._copied_rows else self._pool
            self._transfer = self._connect([(peer, inbox[span]) for peer, span in plan.receives])

    def encode(self, outer_momentum: float = 0.0) -> None:
        for piece in self._pieces:
            self._encode(*piece, outer_momentum)

    def send(self) -> None:
        own, plan = self._message, self.plan
        if self._copied_rows:
            own = self._pool[: self._copied_rows].copy_(own)
        if self._transfer is not None and plan is not None:
            self._transfer.send(self._messages(own, plan))

    def settle(self) -> Plan | None:
        """Wait for the posted round, and close it. Returns its plan."""
        transfer, self._transfer = self._transfer, None
        if transfer is not None:
            transfer.wait()
        plan, self.plan = self.plan, None
        return plan

    def mix(self) -> None:
        """With no round posted, W is the identity."""
        plan = self.settle()
        if plan is None:
            self._keep()
        elif self._codecs:
            self._mix_decoded(plan)
        else:
            self._mix_exactly(plan)

    def _messages(self, own: Tensor, plan: Plan) -> Messages:
        if not self._copied_rows:
            return [(peer, own) for peer, _ in plan.sends]
        if len(self._outbox) < len(plan.outgoing):
            self._outbox = own.new_empty(len(plan.outgoing), own.shape[1])
        rows = plan.outgoing.to(own.device, non_blocking=True)
        torch.index_select(own, 0, rows, out=self._outbox[: len(rows)])
        return [(peer, self._outbox[span]) for peer, span in plan.sends]

    def _mix_exactly(self, plan: Plan) -> None:
        """A running weighted mean, which takes in one neighbour at a time.

        Equal rows stay exactly equal that way, where a matrix product drifts in float32.
        """
        if self._copied_rows:
            self._keep()
            for takers, sources, _, shares in plan.turns(self.values):
                if takers is None:
                    self.mixed.lerp_(self._pool.index_select(0, sources), shares)
                else:
                    self.mixed[takers] = self.mixed[takers].lerp_(self._pool[sources], shares)
        elif plan.incoming == 0:
            self._keep()
        elif plan.incoming == 1:  # one pass as it stands
            torch.lerp(self.values, self._pool[:1], plan.first_weight, out=self.mixed)
        else:
            all_shares = [turn.shares for turn in plan.turns(self.values)]
            self._running_mean(self.mixed, self.values, self._pool, all_shares)

    def _mix_decoded(self, plan: Plan) -> None:
        turns, floor = plan.turns(self.values), None
        if self._is_non_negative and not self._is_delayed:
            floor = self.values.new_zeros(1, 1)  # binds only where a node has almost no own weight
        elif self._is_non_negative:  # it may have decayed since it was sent
            given = self.values.new_zeros(len(self.values), 1)
            for takers, _, weights, _ in turns:
                given[slice(None) if takers is None else takers] += weights
            floor = (1 - given).clamp(min=0) / 2
        if not self._copied_rows:  # the plan counts the hosted row as the pool's first
            turns = [turn._replace(sources=turn.sources - 1) for turn in turns[: plan.incoming]]
        for piece, pool in zip(self._pieces, self._pool_parts, strict=True):
            self._decode_and_mix(*piece, pool, turns, floor)

    def _keep(self) -> None:
        if self.mixed is not self.values:
            self.mixed.copy_(self.values)

    def _make_pool(self, rows: int) -> None:
        """It grows to the busiest round's needs, and stays."""
        self._pool = self._message.new_empty(rows, self._message.shape[1])
        self._pool_parts = self._parts(self._pool)

    def _parts(self, messages: Tensor) -> list[Encoded]:
        widths = [codec.width for codec in self._codecs]
        pieces = messages.split(widths, 1) if widths else ()
        return [codec.parts(piece) for codec, piece in zip(self._codecs, pieces, strict=True)]


def running_mean(mixed: Tensor, values: Tensor, received: Tensor, shares: list[Tensor]) -> None:
    if mixed is not values:
        mixed.copy_(values)
    for index, share in enumerate(shares):
        mixed.lerp_(received[index], share)


def encode(
    values: Tensor,
    vectors: Mapping[str, Tensor],
    message: Encoded,
    codec: Codec,
    outer_momentum: float,
) -> None:
    if "trail" in vectors:
        lead = values - vectors["trail"]
        vectors["trail"].add_(lead, alpha=TRAIL_RATE)
        values.add_(lead, alpha=TRAIL_RATE * outer_momentum)
    if "residual" in vectors:  # error feedback: what one message rounds away joins the next
        values = values + vectors["residual"]
    codec.pack(values, message)


def decode_and_mix(
    values: Tensor,
    vectors: Mapping[str, Tensor],
    message: Encoded,
    codec: Codec,
    pool: Encoded,
    turns: Sequence[Turn],
    floor: Tensor | None,
) -> None:
    """The residual is renewed only now, so that a checkpoint may fall between sending and mixing.
    The result is at least `floor` times the values."""
    own = codec.unpack(message, values)
    if "residual" in vectors:
        vectors["residual"].add_(values - own)
    total = values.clone()
    for takers, sources, weights, _ in turns:
        rows = slice(None) if takers is None else takers
        theirs = codec.unpack([part.index_select(0, sources) for part in pool], values)
        total[rows] = total[rows].addcmul_(theirs - own[rows], weights[..., None])
    if floor is not None:
        total = torch.maximum(total, values * floor[..., None])
    vectors.get("mixed", values).copy_(total)
