"""Gossip that sends nothing, and counts what a real node would."""

from typing import NoReturn

from dminimax.comm.masks import unmasked
from dminimax.comm.relay import Relay, Relays
from dminimax.comm.routes import Route
from dminimax.gossip.channel import Channel
from dminimax.gossip.gossip import Gossip
from dminimax.gossip.options import GossipOptions
from dminimax.graphs import Graph


class Rehearsal(Gossip):
    def __init__(self, options: GossipOptions, graph: Graph, *, is_averaged: bool) -> None:
        is_sketched = options.rank and graph.size > 1
        relays = Relays(_alone, lambda: 1, graph.size) if is_sketched else None
        mixes = graph.size > 1 and not (is_sketched or is_averaged)
        super().__init__(options, 1, (lambda _: None) if mixes else None, _never, relays=relays)

    @property
    def made(self) -> list[tuple[Channel, int]]:
        return [(channel, channel.period) for channel in self._channels]

    def bytes_on_a_link(self) -> float:
        """Of the moves so far, each with its share of a period's exchange."""
        return sum(each.rounds_offered * each.row_bytes / period for each, period in self.made)

    def bytes_summed(self) -> float:
        """Without the rare sums that are had twice."""
        return sum(each.usual_bytes * int(each.state["count"][0, 0]) for each in self._sums)


def _alone(_: int, words: int) -> Relay:
    return Relay(words, Route(0, 1, []), _never, unmasked, asks_first=False, team=None)


def _never(*_: object) -> NoReturn:
    raise AssertionError("with no plan, nothing is exchanged")
