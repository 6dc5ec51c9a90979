"""One sum on its way over the links, after which all nodes hold the same bits.

Its words are integers modulo 2⁶⁴, whose order cannot change the total, or else floats.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor

from dminimax.comm.masks import Mask
from dminimax.comm.routes import Route
from dminimax.comm.team import Team
from dminimax.comm.transport import Messages, Missed, Transfer


class Relay:
    """It has no thread, so it moves on by a hop only at `advance`.

    Args:
        open_hop: given where to put what arrives.
        asks_first: a message leaves only once its receiver has asked for it. All are then asked
            for now, so a relay that is made ahead of its use saves a crossing of the link.
        team: the node's processes, of which only the first has a route.
    """

    def __init__(
        self,
        words: int,
        route: Route,
        open_hop: Callable[[Messages], Transfer],
        mask: Mask,
        asks_first: bool,
        team: Team | None,
        dtype: DTypeLike = np.int64,
    ) -> None:
        self._words, self._route, self._open_hop, self._team = words, route, open_hop, team
        self._mask, self._dtype, self._inwards = mask, dtype, len(route.hops) // 2
        self._hops, self._width = route.of_sum(words, are_floats=np.dtype(dtype).kind == "f")
        self._is_whole = len(self._hops) == self._inwards
        self._inboxes = [
            [(peer, np.empty((len(roots), self._width), dtype)) for peer, roots in hop.receives]
            for hop in self._hops
        ]
        self._asked = [open_hop(_tensors(each)) for each in self._inboxes if asks_first]
        self._shares: np.ndarray | None = None
        self._transfer: Transfer | None = None
        self._done, self._is_missed = 0, False

    def start(self, terms: np.ndarray) -> "Relay":
        """With the sum of the hosted nodes' terms, which it may write over."""
        seats, terms = self._route.seats, self._mask(terms)
        self._shares = np.zeros((seats, self._width), self._dtype)
        if self._is_whole:
            self._shares[:] = terms
        else:
            self._shares.reshape(-1)[: self._words] = terms
        self._send()
        return self

    def is_behind(self, share_of_way: float) -> bool:
        return self._done < int(share_of_way * len(self._hops))

    def advance(self) -> None:
        assert self._shares is not None
        self.settle()
        hop, inbox = self._hops[self._done], self._inboxes[self._done]
        for (_, roots), (_, arrived) in zip(hop.receives, inbox, strict=True):
            is_total = self._done >= self._inwards
            self._shares[roots] = arrived if is_total else self._shares[roots] + arrived
        self._done += 1
        self._send()

    def total(self) -> np.ndarray:
        """It is never partial: if a member is gone, this raises `Missed`."""
        assert self._shares is not None
        while self.is_behind(1):
            self.advance()
        shares = self._shares[self._route.seat] if self._is_whole else self._shares.reshape(-1)
        total, is_missed = shares[: self._words], self._is_missed
        if self._team is not None:
            told = self._team.from_first([torch.from_numpy(np.append(total, is_missed))])[0].numpy()
            total, is_missed = told[:-1], told[-1]
        if is_missed:
            raise Missed
        return total

    def settle(self) -> None:
        """Wait for the hop that is in flight."""
        transfer, self._transfer = self._transfer, None
        try:
            if transfer is not None:
                transfer.wait()
        except Missed:
            self._is_missed = True

    def abandon(self) -> None:
        """On all members. What has been asked for must come, or it would be taken for the next."""
        if self._asked:
            if self._shares is None:
                self.start(np.zeros(self._words, self._dtype))
            while self.is_behind(1):
                self.advance()

    def _send(self) -> None:
        assert self._shares is not None
        if (hop := self._done) < len(self._hops) and not self._is_missed:
            inbox = _tensors(self._inboxes[hop])
            self._transfer = self._asked[hop] if self._asked else self._open_hop(inbox)
            outbox = [(peer, self._shares[roots]) for peer, roots in self._hops[hop].sends]
            self._outbox = _tensors(outbox)  # gloo does not keep it alive
            self._transfer.send(self._outbox)


class Relays(NamedTuple):
    """`make` is `Group.relay`. `members` counts those of the `nodes` that are now in."""

    make: Callable[..., Relay]
    members: Callable[[], int]
    nodes: int

    def mean(self, tag: int, own: Tensor) -> Tensor:
        """Over the members, given the sum of the hosted nodes' vectors. Raises `Missed`."""
        terms = own.cpu().numpy()
        total = self.make(tag, len(terms), dtype=terms.dtype).start(terms).total()
        return torch.from_numpy(total).to(own.device).div_(self.members())


def _tensors(messages: list[tuple[int, np.ndarray]]) -> Messages:
    return [(peer, torch.from_numpy(words)) for peer, words in messages]
