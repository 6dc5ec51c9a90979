"""One round of gossip as one process sees it: what to send, what to expect, how to mix."""

import numpy as np
import torch
from torch import Tensor

from dminimax.graphs.graph import Links
from dminimax.network.placement import Placement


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
        self._passes: dict[tuple[torch.device, torch.dtype], list[tuple[Tensor, ...]]] = {}

    def mix(self, rows: Tensor, pool: Tensor, scratch: Tensor) -> None:
        """rows ← W·pool, as a running weighted mean that takes in one neighbour at a time.

        Equal rows stay exactly equal that way, where a matrix product drifts in float32.
        """
        for takers, sources, shares in self._passes_for(rows):
            if len(takers) == len(rows):
                rows.lerp_(torch.index_select(pool, 0, sources, out=scratch), shares)
            else:
                rows[takers] = rows[takers].lerp_(pool[sources], shares)

    def mix_one(self, row: Tensor, received: Tensor) -> None:
        """`mix` for a process with one node, which needs no pool and no copy."""
        total = max(0.0, 1 - self._weights.sum())
        for neighbour, weight in zip(received, self._weights.tolist(), strict=False):
            total += weight
            row.lerp_(neighbour, weight / total)

    def _passes_for(self, rows: Tensor) -> list[tuple[Tensor, ...]]:
        key = (rows.device, rows.dtype)
        if key not in self._passes:
            self._passes[key] = self._make_passes(*key)
        return self._passes[key]

    def _make_passes(self, device: torch.device, dtype: torch.dtype) -> list[tuple[Tensor, ...]]:
        """Pass k serves the rows that have a k-th neighbour, so the work follows the edges."""
        degrees = np.bincount(self._rows, minlength=self._hosted)
        firsts = np.cumsum(degrees) - degrees
        totals = (1 - np.bincount(self._rows, self._weights, self._hosted)).clip(min=0.0)
        passes: list[tuple[Tensor, ...]] = []
        for turn in range(degrees.max()):
            takers = np.flatnonzero(degrees > turn)
            links = firsts[takers] + turn
            totals[takers] += self._weights[links]
            shares = self._weights[links] / totals[takers]
            passes.append(
                (
                    torch.from_numpy(takers).to(device),
                    torch.from_numpy(self._sources[links]).to(device),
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
