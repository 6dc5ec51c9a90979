"""Where a running method keeps its state, and how it reaches the neighbours."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Literal, Protocol

import torch
from torch import Tensor

from dminimax.player import Player

Update = Callable[[int, Tensor], object]
"""Changes one block of a tensor in place, given the block's index and the block."""

Kind = Literal["player", "signed", "non-negative", "scalars"]
PLAYERS = ("x", "y")


class Channel(Protocol):
    """`start` applies an update and sends the result; `finish` mixes in the neighbours'."""

    def start(self, update: Update) -> None: ...
    def finish(self) -> None: ...


class GossipChannel(Channel, Protocol):
    moves: int
    bytes_sent: float
    state: dict[str, Tensor]

    def reset(self) -> None: ...


class Gossip(Protocol):
    """All that a method knows of the network."""

    def channel(
        self,
        tensor: Tensor,
        blocks: Sequence[slice],
        kind: Kind,
        *,
        every: int = 1,
        project: Callable[[], object] | None = None,
    ) -> GossipChannel: ...


class Unshared:
    """The identity in place of W: what turns D-AdaST into D-TiAda."""

    def __init__(self, tensor: Tensor, blocks: Sequence[slice]) -> None:
        self._blocks = [tensor[:, block] for block in blocks]

    def start(self, update: Update) -> None:
        for index, block in enumerate(self._blocks):
            update(index, block)

    def finish(self) -> None:
        pass


class Workspace:
    """Every tensor made here has a row for each hosted node, and goes into checkpoints by name."""

    def __init__(self, players: Mapping[str, Player], gossip: Gossip) -> None:
        self.players = players
        self.counters: Counter[str] = Counter()
        self._gossip = gossip
        self._tensors: dict[str, Tensor] = {}
        self._channels: dict[str, GossipChannel] = {}

    def vector(self, name: str, player: str, fill: float = 0.0) -> Tensor:
        """A tensor of a player's size, in float32 at least."""
        rows = self.players[player].rows
        dtype = torch.promote_types(rows.dtype, torch.float32)
        return self._keep(f"{name}_{player}", torch.full_like(rows, fill, dtype=dtype))

    def scalars(self, name: str, columns: int, fill: float = 0.0) -> Tensor:
        rows = self.players["x"].rows
        return self._keep(name, rows.new_full((len(rows), columns), fill, dtype=torch.float64))

    def channel(
        self,
        name: str,
        tensor: Tensor,
        blocks: Sequence[slice],
        kind: Kind,
        *,
        shared: bool = True,
        every: int = 1,
        project: Callable[[], object] | None = None,
    ) -> Channel:
        if not shared:
            return Unshared(tensor, blocks)
        channel = self._gossip.channel(tensor, blocks, kind, every=every, project=project)
        for part, state in channel.state.items():
            self._keep(f"{part}_{name}", state)
        self._channels[name] = channel
        return channel

    @contextmanager
    def same_round(self) -> Iterator[None]:
        """Moves inside do not advance the graph, so that the real ones see its whole cycle."""
        before = [(channel, channel.moves) for channel in self._channels.values()]
        yield
        for channel, moves in before:
            channel.moves = moves

    def bytes_sent(self) -> float:
        return sum(channel.bytes_sent for channel in self._channels.values())

    def rows(self) -> dict[str, Tensor]:
        return dict(self._tensors)

    def counts(self) -> dict[str, float]:
        counts: dict[str, float] = dict(self.counters)
        for name, channel in self._channels.items():
            counts |= {f"moves/{name}": channel.moves, f"bytes/{name}": channel.bytes_sent}
        return counts

    def restore(self, rows: Mapping[str, Tensor], counts: Mapping[str, float]) -> None:
        for name, channel in self._channels.items():
            channel.reset()
            channel.moves = int(counts[f"moves/{name}"])
            channel.bytes_sent = counts[f"bytes/{name}"]
        self.counters.clear()
        self.counters.update({name: int(n) for name, n in counts.items() if "/" not in name})
        for name, tensor in self._tensors.items():
            tensor.copy_(rows[name])

    def _keep(self, name: str, tensor: Tensor) -> Tensor:
        self._tensors[name] = tensor
        return tensor
