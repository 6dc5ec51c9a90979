"""Graphs from a user's matrices, edges or networkx object."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import torch
from pydantic import Field

from dminimax.errors import DminimaxError
from dminimax.graphs.graph import Graph
from dminimax.graphs.links import MAX_NODES, LinkWeights, check_link_count, distinct_pairs
from dminimax.graphs.periodic import PeriodicGraph
from dminimax.graphs.weights import balanced, metropolis
from dminimax.settings.options import Count, Flag, check, checked

if TYPE_CHECKING:
    import networkx

_ROUNDING_PER_WEIGHT = 0.0005  # three decimals
_MOST_ROUNDING = 0.01


def from_matrix(W: Any) -> Graph:
    """A doubly stochastic matrix (lists, array or tensor): W[i, j] is i's weight on j.

    Weights rounded to three decimals or more are rebalanced.
    """
    matrix = _square_matrix(W)
    return PeriodicGraph("matrix", len(matrix), [_links_of(matrix)])


def from_sequence(matrices: Iterable[Any]) -> Graph:
    """Matrices used in turn, one a round. They need only be connected together."""
    if not isinstance(matrices, Iterable):
        raise DminimaxError(f"a sequence must be a list of matrices, not {matrices!r}")
    labelled = ((f"matrix {index} of the sequence", W) for index, W in enumerate(matrices))
    return from_labelled_matrices(labelled, read=lambda W: W)


def from_labelled_matrices(sources: Iterable[tuple[str, Any]], read: Callable[[Any], Any]) -> Graph:
    n, cycle, link_count = 0, [], 0
    for label, source in sources:
        with blaming(label):
            matrix = _square_matrix(read(source))
            if n not in (0, len(matrix)):
                raise DminimaxError(f"it has {len(matrix)} nodes, but the first matrix has {n}")
            n = len(matrix)
            cycle.append(_links_of(matrix))
        link_count += max(n, len(cycle[-1].weights))
        check_link_count(link_count)
    if not cycle:
        raise DminimaxError("a sequence needs at least one matrix")
    return PeriodicGraph("sequence", n, cycle)


@checked
def from_edges(edges: Iterable[Sequence[int]], *, directed: Flag = False) -> Graph:
    """Pairs of node ids, counted from 0; if `directed`, each is (sender, receiver).

    Undirected edges take Metropolis weights, directed ones are balanced by Sinkhorn scaling.
    """
    pairs = _node_pairs(edges)
    if pairs.min() > 0:
        raise DminimaxError("the graph is disconnected: no edge has node 0, and ids count from 0")
    return _weigh("edges", int(pairs.max()) + 1, pairs, directed)


def from_networkx(G: "networkx.Graph") -> Graph:
    """G's edges, weighted as by `from_edges`. Nodes are numbered in the order of their labels."""
    import networkx

    if not isinstance(G, networkx.Graph):
        raise DminimaxError(f"from_networkx needs a networkx graph, not a {type(G).__name__}")
    order = int if all(isinstance(label, str) and label.isdecimal() for label in G) else None
    return from_labelled_edges("networkx", list(G.edges()), list(G), G.is_directed(), order)


def from_labelled_edges(
    name: str, pairs: Sequence[Sequence[Any]], nodes: Sequence[Any], directed: bool, order: Any
) -> Graph:
    """Nodes are numbered as their labels sort by the key `order`."""
    labels = list(dict.fromkeys([*nodes, *(label for pair in pairs for label in pair)]))
    check("the number of nodes", len(labels), Annotated[Count, Field(le=MAX_NODES)])
    with suppress(TypeError):  # labels that cannot be compared keep their own order
        labels = sorted(labels, key=order)
    ids = {label: node for node, label in enumerate(labels)}
    numbered = np.array([(ids[a], ids[b]) for a, b in pairs], dtype=np.int64).reshape(-1, 2)
    graph = _weigh(name, len(labels), numbered, directed)
    if any(str(label) != str(node) for label, node in ids.items()):
        graph.labels = list(map(str, labels))
    return graph


def naturally(label: object) -> list[Any]:
    """A key under which site-2 comes before site-10."""
    parts = re.split(r"(\d{1,100})", str(label))
    return [int(part) if place % 2 else part for place, part in enumerate(parts)]


@contextmanager
def blaming(source: object) -> Iterator[None]:
    """Put the file or matrix at fault in front of an error's message."""
    try:
        yield
    except DminimaxError as error:
        is_named = str(Path(str(source)).expanduser()) in str(error)
        raise DminimaxError(str(error) if is_named else f"{source}: {error}") from None


def _weigh(name: str, n: int, pairs: np.ndarray, directed: bool) -> Graph:
    if not directed:
        return PeriodicGraph(name, n, [metropolis(n, pairs[:, 0], pairs[:, 1])])
    receivers, senders = distinct_pairs(pairs[:, 1], pairs[:, 0])
    adjacency = LinkWeights(receivers, senders, np.ones(len(senders)))
    return PeriodicGraph(name, n, [balanced(adjacency, np.ones(n))])


def _numbers(values: Any, expected: str) -> np.ndarray:
    if isinstance(values, torch.Tensor):
        values = values.detach().to_dense().cpu().double().numpy()
    try:
        return np.array(list(values), dtype=np.float64)
    except (TypeError, ValueError, OverflowError):
        raise DminimaxError(expected) from None


def _node_pairs(edges: Any) -> np.ndarray:
    expected = "edges must be a list of pairs of node ids, such as [[0, 1], [1, 2]]"
    pairs = _numbers(edges, expected)
    if pairs.ndim != 2 or pairs.shape[1] != 2 or not len(pairs):
        raise DminimaxError(expected)
    valid = (pairs >= 0) & (pairs < MAX_NODES) & (pairs == np.floor(pairs))
    if not valid.all():
        raise DminimaxError(
            f"a node id must be a whole number from 0 to {MAX_NODES - 1:,}, "
            f"not {pairs[~valid][0]:.15g}"
        )
    return pairs.astype(np.int64)


def _square_matrix(W: Any) -> np.ndarray:
    expected = "the matrix must be rows of numbers, all of one length"
    matrix = _numbers(W, expected)
    if matrix.ndim != 2:
        raise DminimaxError(expected)
    rows, columns = matrix.shape
    if rows != columns:
        raise DminimaxError(f"the matrix must be square, but is {rows} by {columns}")
    return matrix


def _links_of(matrix: np.ndarray) -> LinkWeights:
    _check_doubly_stochastic(matrix)
    receivers, senders = np.nonzero(matrix - np.diag(matrix.diagonal()))
    check_link_count(len(senders))
    typed = LinkWeights(receivers, senders, matrix[receivers, senders])
    links = balanced(typed, matrix.diagonal())
    moves = np.abs(links.weights - typed.weights)
    if moves.max(initial=0) > _MOST_ROUNDING:
        raise DminimaxError(
            "the matrix is not doubly stochastic, and rebalancing would change a weight in row "
            f"{receivers[moves.argmax()]} (counting from 0) by {moves.max():.2g}; "
            "write more decimals"
        )
    return links


def _check_doubly_stochastic(matrix: np.ndarray) -> None:
    invalid = ~np.isfinite(matrix) | (matrix < 0)
    if invalid.any():
        row, column = np.argwhere(invalid)[0]
        raise DminimaxError(
            "a doubly stochastic matrix has finite, non-negative weights, but row "
            f"{row}, column {column} (counting from 0) is {matrix[row, column]:g}"
        )
    for kind, lines in (("row", matrix), ("column", matrix.T)):
        sums = lines.sum(axis=1)
        slack = np.minimum(_ROUNDING_PER_WEIGHT * np.count_nonzero(lines, axis=1), _MOST_ROUNDING)
        wrong = np.flatnonzero(np.abs(sums - 1) > slack + 1e-12)
        if len(wrong):
            total = sums[wrong[0]]
            hint = "; if weights were rounded, write more decimals" if 0.95 < total < 1.05 else ""
            raise DminimaxError(
                f"the matrix is not doubly stochastic: {kind} {wrong[0]} (counting from 0) "
                f"sums to {total:.6g}, not 1{hint}"
            )
