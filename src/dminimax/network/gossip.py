"""One optimizer's use of the network."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

import torch
from pydantic import model_validator
from torch import Tensor
from typing_extensions import Self

from dminimax.errors import OptionError
from dminimax.network import wires
from dminimax.network.channel import Channel, OverlappedChannel
from dminimax.network.lanes import DirectLane, Lane, NarrowLane, Passes, running_mean
from dminimax.network.plan import Plan
from dminimax.network.transport import Transport
from dminimax.settings.options import Count, Flag, Options

Kind = Literal["player", "signed", "non-negative", "scalars"]
Fuse = Callable[[Callable[..., None]], Callable[..., None]]
_LANE_BITS = 20  # of a tag. The others hold the optimizer's number


class GossipOptions(Options):
    """See `Network`."""

    wire: Literal["exact", "bfloat16", "int8"] = "exact"
    overlap: Flag = False
    gossip_rounds: Count = 1
    local_steps: Count = 1

    @model_validator(mode="after")
    def _check_overlap(self) -> Self:
        if self.overlap and self.gossip_rounds > 1:
            raise OptionError("overlap hides one round only, so it cannot go with gossip_rounds")
        return self

    def refuse_on_centralized(self) -> None:
        for key in self.model_dump(exclude_defaults=True):
            raise OptionError(f"{key} has no effect on the centralized graph, which never gossips")


class Gossip:
    """Makes channels. Their messages are tagged, so another optimizer's are never mixed in.

    Args:
        number: the optimizer's, counted from 1 in the order in which a process makes them.
        plan_of: a round's plan, or None if nodes never gossip.
        average: on the centralized graph, what gives all nodes their mean gradient.
    """

    def __init__(
        self,
        options: GossipOptions,
        number: int,
        plan_of: Callable[[int], Plan | None],
        transport: Transport,
        average: Callable[[Sequence[Tensor]], tuple[list[Tensor], float]] | None = None,
    ) -> None:
        self.options, self.number, self.average = options, number, average
        self._plan_of, self._transport = plan_of, transport
        self._channels: list[Channel] = []
        self.reset()

    def channel(
        self,
        tensor: Tensor,
        blocks: Sequence[slice],
        kind: Kind,
        fuse: Fuse,
        *,
        every: int = 1,
        project: Callable[[], object] | None = None,
    ) -> Channel:
        options, state = self.options, {}
        mixed = sent = [tensor[:, block] for block in blocks]
        if options.overlap and kind == "player":
            state["outgoing"] = tensor.clone()
            sent = [state["outgoing"][:, block] for block in blocks]
        # Accumulators span many orders of magnitude, most of which int8 would round to zero.
        if options.wire == "int8" and kind in ("player", "signed"):
            state["residual"] = torch.zeros_like(tensor)
        passes = Passes(fuse(running_mean), fuse(wires.encode), fuse(wires.decode_and_mix))
        lanes = []
        for block, *rows in zip(blocks, sent, mixed, strict=True):
            residual = state["residual"][:, block] if "residual" in state else None
            make = self._lane(kind, residual, hosted=len(tensor))
            lanes.append(make(*rows, partial(self._transport.open, next(self._tags)), passes))
        channel = (OverlappedChannel if options.overlap else Channel)(
            lanes,
            plan_of=self._plan_of,
            every=every * options.local_steps,
            rounds=options.gossip_rounds,
            project=project,
            state=state,
        )
        self._channels.append(channel)
        return channel

    def settle(self) -> None:
        """Wait for what is in flight: dropping a posted message would lose it."""
        for channel in self._channels:
            channel.settle()

    def reset(self) -> None:
        """Before the channels are made anew."""
        self.settle()
        self._channels = []
        self._tags = itertools.count((self.number % 2047 + 1) << _LANE_BITS)

    def _lane(self, kind: Kind, residual: Tensor | None, hosted: int) -> Callable[..., Lane]:
        if self.options.wire == "exact" or kind == "scalars":
            return DirectLane if hosted == 1 else Lane
        wire = wires.Wire() if residual is None else wires.Int8()
        floor = kind == "non-negative"
        return partial(NarrowLane, wire=wire, residual=residual, non_negative=floor)
