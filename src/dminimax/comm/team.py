"""The processes that make up one node. They step alike, and each carries a part of each message."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from dminimax.comm.transport import Messages, Transfer, Transport


@dataclass(frozen=True)
class Team:
    """`ranks` are the node's, and `transport` is what they use among themselves."""

    ranks: range
    rank: int
    transport: Transport
    tag: int

    def means(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """An all-reduce: each process averages one part, and gives it to the others."""
        wide = torch.promote_types(tensors[0].dtype, torch.float32)
        wide = torch.promote_types(tensors[-1].dtype, wide)
        flat = torch.cat([tensor.flatten().to(wide) for tensor in tensors])
        own = self.part(flat, self.rank)
        inbox = own.new_empty(len(self._others), len(own))
        sends = [(rank, self.part(flat, rank)) for rank in self._others]
        self._exchange(list(zip(self._others, inbox, strict=True)), sends)
        own.add_(inbox.sum(0)).div_(len(self.ranks))
        self.complete([flat])
        parts = flat.split([tensor.numel() for tensor in tensors])
        return [part.view(t.shape).to(t.dtype) for part, t in zip(parts, tensors, strict=True)]

    def from_first(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """The first process's, in one message."""
        flat = torch.cat([tensor.flatten().view(torch.uint8) for tensor in tensors])
        if self.rank == self.ranks[0]:
            self._exchange([], [(rank, flat) for rank in self._others])
        else:
            self._exchange([(self.ranks[0], flat)], [])
        parts = flat.split([tensor.nbytes for tensor in tensors])
        return [p.clone().view(t.dtype).view(t.shape) for p, t in zip(parts, tensors, strict=True)]

    def complete(self, tensors: Sequence[Tensor]) -> None:
        """An all-gather, of tensors in which each process has its own part."""
        self._exchange(
            [(rank, self.part(each, rank)) for each in tensors for rank in self._others],
            [(rank, self.part(each, self.rank)) for each in tensors for rank in self._others],
        )

    def part(self, tensor: Tensor, rank: int) -> Tensor:
        return tensor.view(-1).tensor_split(len(self.ranks))[rank - self.ranks.start]

    @property
    def _others(self) -> list[int]:
        return [rank for rank in self.ranks if rank != self.rank]

    def _exchange(self, receives: Messages, sends: Messages) -> None:
        transfer = self.transport.open(self.tag, _filled(receives))
        transfer.send(_filled(sends))
        transfer.wait()


class SharedTransfer:
    """A transfer between two nodes, of which this process and its counterpart carry one part."""

    def __init__(self, team: Team, transport: Transport, receives: Messages) -> None:
        self._team, self._inbox = team, [tensor for _, tensor in receives]
        self._own: Transfer = transport.open(team.tag, self._parts(receives))

    def send(self, sends: Messages) -> None:
        self._own.send(self._parts(sends))

    def wait(self) -> None:
        self._own.wait()
        self._team.complete(self._inbox)

    def _parts(self, messages: Messages) -> Messages:
        return _filled([(peer, self._team.part(each, self._team.rank)) for peer, each in messages])


def _filled(messages: Messages) -> Messages:
    return [(peer, tensor) for peer, tensor in messages if tensor.numel()]
