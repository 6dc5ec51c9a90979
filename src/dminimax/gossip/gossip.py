"""One optimizer's use of the network."""

import itertools
import math
from collections.abc import Callable, Collection, Sequence
from functools import cache, partial
from typing import Literal

import torch
from torch import Tensor

from dminimax.comm.relay import Relay, Relays
from dminimax.comm.team import Team
from dminimax.comm.transport import Messages, Transfer
from dminimax.gossip.channel import Channel, OverlappedChannel, StreamedChannel, fragments
from dminimax.gossip.codecs import WIRES, BFloat16, Codec, Int8, Shapes
from dminimax.gossip.lanes import Fuse, Lane
from dminimax.gossip.options import GossipOptions, stable_on
from dminimax.gossip.plan import Plan
from dminimax.gossip.sketches import Sketches
from dminimax.gossip.summing import TAGS, GradientSums
from dminimax.graphs import Graph

Kind = Literal["x", "y", "signed", "non-negative"]
Average = Callable[[Sequence[Tensor]], tuple[list[Tensor], float]]
_LANE_BITS = 20  # of a tag. The others hold the optimizer's number
_OPTIMIZERS = 2047  # after which their tags come round again
_MOMENTS_EVERY = 6  # exchanges, when they are streamed through a narrow wire


def first_tag(optimizer: int) -> int:
    """It is the team's. Those that follow are for the lanes."""
    return (optimizer % _OPTIMIZERS + 1) << _LANE_BITS


def last_tag(optimizer: int) -> int:
    """It is for the sums of floats, which are had one at a time."""
    return first_tag(optimizer) + 2**_LANE_BITS - 1


class Gossip:
    """Makes channels. Their messages are tagged, so another optimizer's are never mixed in.

    Args:
        number: the optimizer's, counted from 1 in the order in which a process makes them.
        plan_of: what gives a round's plan, if the nodes gossip at all.
        average: if they do not, what gives them their exact mean gradient.
        relays: where the options have a rank, what relays the sums.
        team: the other processes of this node, if it has any.

    Attributes:
        public_size: under privacy, the scale of a first sum, which the terms must not set.
    """

    def __init__(
        self,
        options: GossipOptions,
        number: int,
        plan_of: Callable[[int], Plan | None] | None,
        exchange: Callable[[int, Messages], Transfer],
        average: Average | None = None,
        relays: Relays | None = None,
        team: Team | None = None,
    ) -> None:
        self.options, self.number, self.average, self.team = options, number, average, team
        self.relays, self._exchange = relays, exchange
        self.mixes, self._plan_of = plan_of is not None, plan_of or (lambda _: None)
        self._channels: list[Channel] = []
        self._sums: list[GradientSums] = []
        self._stale: list[Relay] = []
        self.public_size: float | None = None
        self._stable_options = options  # on the graph that the plans follow
        self.reset()

    def sums(self, sketches: Sketches, fading: Collection[str]) -> GradientSums:
        assert self.relays is not None
        # What the last sums asked for stays asked for, so a later optimizer needs other tags.
        block = len(self._sums) + 8 * (1 + self.number // _OPTIMIZERS % 512)
        tag = first_tag(self.number) + block * TAGS
        self._sums.append(GradientSums(sketches, self.options, self.relays, tag, fading))
        self._sums[-1].public_size = lambda: self.public_size
        return self._sums[-1]

    def flush(self) -> None:
        """Before a sum, when all members are here: end those that `settle` has cut short."""
        while self._stale:
            self._stale.pop(0).abandon()

    def channel(
        self,
        tensor: Tensor,
        shapes: Shapes,
        blocks: Sequence[slice],
        kind: Kind,
        fuse: Fuse,
        *,
        size: Literal["scalars", "small", "large"],
        every: int = 1,
        project: Callable[[], object] | None = None,
    ) -> Channel:
        """The columns hold tensors of these `shapes`. They are "small" if their bytes are as
        nothing beside x's."""
        options = GossipOptions() if self.options.rank else self.options
        codec, period = WIRES[options.wire], every * options.local_steps
        if size == "scalars" or (size == "small" and options.delay):
            # What is light goes exactly, and as often as the delay allows.
            codec, period = Codec, every * (options.delay or options.local_steps)
        elif kind == "non-negative" and codec is not Codec:
            # Accumulators span many orders of magnitude, most of which int8 would round to zero.
            codec = BFloat16
            period *= _MOMENTS_EVERY if options.streams and every == 1 else 1
        state = _vectors(tensor, kind, codec, options)
        cuts = fragments(tensor.shape[1], period) if options.streams else blocks
        is_coded = codec is not Codec or options.streams  # or nothing changes before it is mixed
        coders = [
            codec.covering(_shapes_in(cut, shapes), tensor.device) if is_coded else []
            for cut in cuts
        ]
        widths = [sum(each.width for each in own) for own in coders]
        joined = tensor.new_zeros(len(tensor), sum(widths), dtype=codec.dtype)
        messages = joined.split_with_sizes(widths, 1)
        fuse = cache(fuse)  # the lanes share their compiled passes
        lane = partial(Lane, is_non_negative=kind == "non-negative", is_delayed=options.streams)
        lanes = [
            lane(tensor, state, cut, own, message, partial(self._exchange, next(self._tags)), fuse)
            for cut, own, message in zip(cuts, coders, messages, strict=True)
        ]
        schedule = OverlappedChannel if options.overlap else Channel
        if options.streams:
            schedule = StreamedChannel
            state["codes" if codec is Int8 else "message"] = joined
        channel = schedule(
            tensor, state, blocks, lanes, self._plan_of, period, self._stable_options, project
        )
        self._channels.append(channel)
        return channel

    def rewire(self, graph: Graph) -> None:
        """Start again from the first round, on the graph that the plans now follow. The channels'
        owner clears their `state`."""
        self.settle()
        self._stable_options = stable_on(graph, self.options)
        for channel in self._channels:
            channel.moves, channel.options = 0, self._stable_options

    def settle(self) -> None:
        """Wait for what is in flight: dropping a posted message would lose it."""
        for channel in self._channels:
            for lane in channel.lanes:
                lane.settle()
        self._stale += [relay for each in self._sums for relay in each.settle()]

    def reset(self) -> None:
        """Before the channels are made anew."""
        self.settle()
        self._channels, self._sums = [], []
        self._tags = itertools.count(first_tag(self.number) + 1)


def _vectors(
    tensor: Tensor, kind: Kind, codec: type[Codec], options: GossipOptions
) -> dict[str, Tensor]:
    """What a channel keeps of the tensor's size."""
    vectors = {}
    if options.overlap and kind in ("x", "y"):
        vectors["outgoing"] = tensor.clone()
    if codec is Int8 and not options.streams:
        vectors["residual"] = torch.zeros_like(tensor)
    if options.outer_momentum and kind == "x":  # it makes a game's rotation worse, so not y
        vectors["trail"] = tensor.clone()
    return vectors


def _shapes_in(columns: slice, shapes: Shapes) -> Shapes:
    """A part of a tensor counts as a vector."""
    found, stop = [], 0
    for shape in shapes:
        start, stop = stop, stop + math.prod(shape)
        if (size := min(stop, columns.stop) - max(start, columns.start)) > 0:
            found.append(shape if size == stop - start else (size,))
    return found
