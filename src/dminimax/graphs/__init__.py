"""Communication graphs: who hears whom in each round, and with what weight.

A graph made without `n` takes its size from the network that it is given to.
"""

from dminimax.graphs.custom import from_edges, from_matrix, from_networkx, from_sequence
from dminimax.graphs.families import (
    centralized,
    complete,
    dense,
    directed_ring,
    exponential,
    grid,
    one_peer,
    random,
    random_matchings,
    ring,
    star,
    torus,
)
from dminimax.graphs.graph import Graph
from dminimax.graphs.link_loss import with_link_loss

__all__ = [
    "Graph",
    "centralized",
    "complete",
    "dense",
    "directed_ring",
    "exponential",
    "from_edges",
    "from_matrix",
    "from_networkx",
    "from_sequence",
    "grid",
    "one_peer",
    "random",
    "random_matchings",
    "ring",
    "star",
    "torus",
    "with_link_loss",
]
