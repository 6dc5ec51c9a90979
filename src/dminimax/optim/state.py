"""Where a running method keeps its tensors, channels and counters: all that a checkpoint holds."""

import zlib
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from dminimax.errors import DminimaxError
from dminimax.gossip.channel import Channel
from dminimax.gossip.gossip import Gossip, Kind
from dminimax.gossip.lanes import Fuse
from dminimax.optim.fusion import LEAST_PARAMETERS, Fused, eager
from dminimax.optim.parameters import FlatParameters

_SMALL_SHARE = 1 / 500  # of x's size


def updating(channels: Collection[Channel], blocks: int) -> Iterator[int]:
    """Each block's index, while the channels have it open. It is then sent, but not yet mixed."""
    for channel in channels:
        channel.begin()
    for index in range(blocks):
        for channel in channels:
            channel.open(index)
        yield index
        for channel in channels:
            channel.send(index)


class MethodState:
    """Every tensor has a row for each hosted node. The names are part of the checkpoint format."""

    def __init__(
        self, players: Mapping[str, FlatParameters], gossip: Gossip, *, compiles: bool
    ) -> None:
        self.players, self.gossip, self._compiles = players, gossip, compiles
        self.tensors: dict[str, Tensor] = {}
        self.owners: dict[str, str] = {}  # of the tensors that have a column for each parameter
        self.messages: set[str] = set()  # the tensors that hold what is in flight
        self.transient: set[str] = set()  # the tensors that hold only for one graph
        self.is_looking_ahead = False
        # All from the start, for tools that load only the keys that a fresh state has.
        self.counters: dict[str, float] = dict.fromkeys(
            ("steps", "gradient_calls", "updates_x", "updates_y", "bytes/average", "missed"), 0
        )
        self._channels: dict[str, Channel] = {}

    def is_shared(self, name: str) -> bool:
        """A node's own is what holds only for its place in one graph, and its bad gradients."""
        return name not in self.transient and name != "bad_gradients"

    def clear_transient(self) -> None:
        for name in self.transient:
            self.tensors[name].zero_()

    def note_missed_sum(self) -> None:
        """Other members may have had it. The count tells their states from this one."""
        counts = self.counters["missed"], self.counters["gradient_calls"]
        self.counters["missed"] = (int(counts[1]) << 24) + zlib.crc32(b"%d %d" % counts) % 2**24

    def fuse(self, player: str) -> Fuse:
        return Fused if self._compiles and self.players[player].size >= LEAST_PARAMETERS else eager

    def vector(
        self, name: str, player: str, start: float | str = 0.0, dtype: torch.dtype | None = None
    ) -> Tensor:
        """A tensor of a player's size, by default in float32 at least."""
        rows = self.players[player].rows
        tensor = rows.to(dtype or torch.promote_types(rows.dtype, torch.float32), copy=True)
        self.owners[key := f"{name}_{player}"] = player
        return self.keep(key, tensor if isinstance(start, str) else tensor.fill_(start))

    def scalars(self, columns: int) -> Tensor:
        rows = self.players["x"].rows
        return rows.new_zeros(len(rows), columns, dtype=torch.float64)

    def keep(self, name: str, tensor: Tensor) -> Tensor:
        if name in self.tensors:
            raise DminimaxError(f"the name {name} is taken; give the rule's state another")
        self.tensors[name] = tensor
        return tensor

    def channel(
        self,
        name: str,
        tensor: Tensor,
        kind: Kind,
        player: str | None = None,
        *,
        every: int = 1,
        project: Callable[[], object] | None = None,
    ) -> Channel:
        """For a player's tensor, block by block, or for scalars."""
        columns = tensor.shape[1]
        shapes = self.players[player].shapes if player else [(columns,)]
        blocks = self.players[player].blocks if player else [slice(0, columns)]
        fuse = self.fuse(player) if player else eager
        is_small = columns <= _SMALL_SHARE * self.players["x"].size
        size: Any = "scalars" if player is None else "small" if is_small else "large"
        channel = self.gossip.channel(
            tensor, shapes, blocks, kind, fuse, size=size, every=every, project=project
        )
        for part, state in channel.state.items():
            self.keep(f"{part}_{name}", state)
            self.transient.add(f"{part}_{name}")
            if part in ("message", "codes"):
                self.messages.add(f"{part}_{name}")
            else:
                self.owners[f"{part}_{name}"] = str(player)
        self._channels[name] = channel
        return channel

    @contextmanager
    def looking_ahead(self) -> Iterator[None]:
        """Moves inside do not advance the graph, so that the real ones see its whole cycle."""
        before = [(channel, channel.moves) for channel in self._channels.values()]
        self.is_looking_ahead = True
        try:
            yield
        finally:
            self.is_looking_ahead = False
            for channel, moves in before:
                channel.moves = moves

    def bytes_sent(self) -> float:
        gossiped = sum(channel.bytes_sent for channel in self._channels.values())
        return gossiped + self.counters["bytes/average"]

    def counts(self) -> dict[str, float]:
        counts = dict(self.counters)
        for name, channel in self._channels.items():
            counts |= {f"moves/{name}": channel.moves, f"bytes/{name}": channel.bytes_sent}
        return counts

    def restore_counts(self, counts: Mapping[str, float]) -> None:
        self.gossip.settle()
        for name, channel in self._channels.items():
            channel.moves = int(counts.get(f"moves/{name}", 0))
            channel.bytes_sent = counts.get(f"bytes/{name}", 0.0)
        self.counters.update({name: counts.get(name, 0) for name in self.counters})
