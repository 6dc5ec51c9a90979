"""Gossip: placement, mixing, wire formats and links."""

from dminimax.network.network import Network

__all__ = ["Network"]
