"""Placement, mixing and wire formats: the only user of torch.distributed."""

from dminimax.network.network import Network

__all__ = ["Network"]
