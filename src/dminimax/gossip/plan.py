"""One round of gossip as one process sees it: what to send, what to expect, how to mix."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dminimax.comm.group import Group, Members
from dminimax.comm.placement import Placement
from dminimax.graphs.links import LinkWeights


class Turn(NamedTuple):
    """Some rows, each with one of its neighbours. Weights and shares are columns."""

    takers: Tensor | None  # None for all
    sources: Tensor
    weights: Tensor
    shares: Tensor  # of the weight that the row has taken in so far, this one included


class Plan:
    """Rows are mixed from a *pool*: the hosted rows, then the received ones in node order.

    A row crosses to a peer once, however many of the peer's nodes need it.
    """

    def __init__(self, links: LinkWeights, placement: Placement, rank: int) -> None:
        hosted = placement.hosted(rank)
        inward = (links.receivers >= hosted.start) & (links.receivers < hosted.stop)
        from_here = (links.senders >= hosted.start) & (links.senders < hosted.stop)
        self.links_per_node = len(links.senders) / placement.nodes

        remote = np.unique(links.senders[inward & ~from_here])
        self.incoming = len(remote)
        self.receives = _spans(placement.counterparts(remote, rank))

        leaving = from_here & ~inward
        peers = placement.counterparts(links.receivers[leaving], rank)
        pairs = np.unique(peers * len(hosted) + links.senders[leaving] - hosted.start)
        self.outgoing = torch.from_numpy(pairs % len(hosted))
        self.sends = _spans(pairs // len(hosted))

        senders = links.senders[inward]
        self._rows = links.receivers[inward] - hosted.start
        self._sources = np.where(
            from_here[inward], senders - hosted.start, len(hosted) + remote.searchsorted(senders)
        )
        self._weights = links.weights[inward]
        self.first_weight = float(self._weights[:1].sum())
        self._hosted = len(hosted)
        self._turns: dict[tuple[torch.device, torch.dtype], list[Turn]] = {}

    def turns(self, rows: Tensor) -> list[Turn]:
        """Turn k serves the rows that have a k-th neighbour, so the work follows the edges.

        The first serves all: a row with no neighbour takes itself in, with no weight.
        """
        key = (rows.device, rows.dtype)
        if key not in self._turns:
            self._turns[key] = list(self._make_turns(*key))
        return self._turns[key]

    def _make_turns(self, device: torch.device, dtype: torch.dtype) -> Iterator[Turn]:
        lonely = np.setdiff1d(np.arange(self._hosted), self._rows)
        rows, sources = np.append(self._rows, lonely), np.append(self._sources, lonely)
        weights = np.append(self._weights, np.zeros(len(lonely)))
        by_row, degrees = np.argsort(rows, kind="stable"), np.bincount(rows)
        firsts = np.cumsum(degrees) - degrees
        totals = (1 - np.bincount(rows, weights)).clip(min=0.0)
        for turn in range(degrees.max()):
            takers = np.flatnonzero(degrees > turn)
            links = by_row[firsts[takers] + turn]
            totals[takers] += weights[links]
            yield Turn(
                torch.from_numpy(takers).to(device) if len(takers) < self._hosted else None,
                torch.from_numpy(sources[links]).to(device),
                torch.from_numpy(weights[links, None]).to(device, dtype),
                torch.from_numpy((weights[links] / totals[takers])[:, None]).to(device, dtype),
            )


class Plans:
    """Each round's plan, on the graph of whoever the group's members are now."""

    def __init__(self, group: Group) -> None:
        self._group = group
        self._cached = lru_cache(maxsize=256 if group.members.graph.period else 32)(_plan)

    def of(self, round_: int) -> Plan:
        members = self._group.members
        period = members.graph.period
        return self._cached(members, round_ % period if period else round_)


def _plan(members: Members, round_: int) -> Plan:
    return Plan(members.graph.links(round_), members.placement, members.seat)


def _spans(sorted_peers: np.ndarray) -> list[tuple[int, slice]]:
    peers, starts, counts = np.unique(sorted_peers, return_index=True, return_counts=True)
    spans = map(slice, starts.tolist(), (starts + counts).tolist())
    return list(zip(peers.tolist(), spans, strict=True))
