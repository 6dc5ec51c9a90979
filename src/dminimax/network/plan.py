"""One round of gossip as one process sees it: what to send, what to expect, how to mix."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dminimax.graphs.links import Links
from dminimax.network.placement import Placement


class _Pass(NamedTuple):
    """Some rows, each with one of its neighbours. Weights and shares are columns."""

    takers: Tensor | None  # None for all
    sources: Tensor
    weights: Tensor
    shares: Tensor  # of the weight that the row has taken in so far, this one included


class Plan:
    """Rows are mixed from a *pool*: the hosted rows, then the received ones in node order.

    A row crosses to a peer once, however many of the peer's nodes need it.
    """

    def __init__(self, links: Links, placement: Placement, rank: int) -> None:
        hosted = placement.hosted(rank)
        inward = (links.receivers >= hosted.start) & (links.receivers < hosted.stop)
        from_here = (links.senders >= hosted.start) & (links.senders < hosted.stop)
        self.links_per_node = len(links.senders) / placement.nodes

        remote = np.unique(links.senders[inward & ~from_here])
        self.incoming = len(remote)
        self.receives = _spans(placement.owners(remote))

        leaving = from_here & ~inward
        peers = placement.owners(links.receivers[leaving])
        pairs = np.unique(peers * len(hosted) + links.senders[leaving] - hosted.start)
        self.outgoing = torch.from_numpy(pairs % len(hosted))
        self.sends = _spans(pairs // len(hosted))

        senders = links.senders[inward]
        self._rows = links.receivers[inward] - hosted.start
        self._sources = np.where(
            from_here[inward], senders - hosted.start, len(hosted) + remote.searchsorted(senders)
        )
        self._weights = links.weights[inward]
        self._hosted = len(hosted)
        self._passes: dict[tuple[torch.device, torch.dtype], list[_Pass]] = {}

    def mix(self, rows: Tensor, pool: Tensor, scratch: Tensor) -> None:
        """rows ← W·pool, as a running weighted mean that takes in one neighbour at a time.

        Equal rows stay exactly equal that way, where a matrix product drifts in float32.
        """
        for takers, sources, _, shares in self._passes_for(rows):
            if takers is None:
                rows.lerp_(torch.index_select(pool, 0, sources, out=scratch), shares)
            else:
                rows[takers] = rows[takers].lerp_(pool[sources], shares)

    def mix_one(self, row: Tensor, received: Tensor) -> None:
        """`mix` for a process with one node, which needs no pool and no copy."""
        weights = self._weights.tolist()
        total = max(0.0, 1 - sum(weights))
        for index, weight in enumerate(weights):
            total += weight
            row.lerp_(received[index], weight / total)

    def add_differences(self, rows: Tensor, pool: Tensor, scratch: Tensor) -> None:
        """rows ← rows + W·pool − pool, for rows that the pool holds only roughly."""
        own = pool[: self._hosted]
        for turn, (takers, sources, weights, _) in enumerate(self._passes_for(rows)):
            if self._hosted == 1:
                rows.addcmul_(pool[turn + 1].sub_(own[0]), weights)
            elif takers is None:
                rows.addcmul_(torch.index_select(pool, 0, sources, out=scratch).sub_(own), weights)
            else:
                rows[takers] = rows[takers].addcmul_(pool[sources].sub_(own[takers]), weights)

    def _passes_for(self, rows: Tensor) -> list[_Pass]:
        key = (rows.device, rows.dtype)
        if key not in self._passes:
            self._passes[key] = self._make_passes(*key)
        return self._passes[key]

    def _make_passes(self, device: torch.device, dtype: torch.dtype) -> list[_Pass]:
        """Pass k serves the rows that have a k-th neighbour, so the work follows the edges."""
        degrees = np.bincount(self._rows, minlength=self._hosted)
        firsts = np.cumsum(degrees) - degrees
        totals = (1 - np.bincount(self._rows, self._weights, self._hosted)).clip(min=0.0)
        passes = []
        for turn in range(degrees.max()):
            takers = np.flatnonzero(degrees > turn)
            links = firsts[takers] + turn
            totals[takers] += self._weights[links]
            shares = self._weights[links] / totals[takers]
            passes.append(
                _Pass(
                    torch.from_numpy(takers).to(device) if len(takers) < self._hosted else None,
                    torch.from_numpy(self._sources[links]).to(device),
                    torch.from_numpy(self._weights[links, None]).to(device, dtype),
                    torch.from_numpy(shares[:, None]).to(device, dtype),
                )
            )
        return passes


def _spans(sorted_peers: np.ndarray) -> list[tuple[int, slice]]:
    peers, starts, counts = np.unique(sorted_peers, return_index=True, return_counts=True)
    return [
        (int(peer), slice(int(start), int(start + count)))
        for peer, start, count in zip(peers, starts, counts, strict=True)
    ]
