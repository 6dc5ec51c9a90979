"""A picture of a communication graph."""

import math
from collections.abc import Sequence

import networkx as nx
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

_SIDE_INCHES = 4.0
_MOST_NUMBERED_NODES = 40
_MOST_NODES_FOR_STRESS_LAYOUT = 150  # it takes seconds beyond this
_NODE_COLOUR, _EDGE_COLOUR = "#2563b0", "#64748b"


def draw_graph(nodes: int, edges: Sequence[Sequence[int]], title: str) -> Figure:
    """Draw [sender, receiver] edges; a link that works both ways is one line with no arrow."""
    links = {(int(sender), int(receiver)) for sender, receiver in edges if sender != receiver}
    one_way = sorted(link for link in links if link[::-1] not in links)
    two_way = sorted((a, b) for a, b in links if a < b and (b, a) in links)
    graph = nx.empty_graph(nodes)
    graph.add_edges_from(one_way + two_way)
    columns = None if one_way else _lattice_columns(graph)
    places = _lattice_places(nodes, columns) if columns else _free_places(graph)

    figure = Figure(figsize=(_SIDE_INCHES, _SIDE_INCHES + 0.4))
    figure.suptitle(title, fontsize=10, parse_math=False, y=0.97)
    axes = figure.add_axes((0, 0, 1, _SIDE_INCHES / (_SIDE_INCHES + 0.4)))
    axes.set(xlim=(-1.15, 1.15), ylim=(-1.15, 1.15), aspect="equal")
    axes.set_axis_off()
    radius = float(np.clip(0.4 * _typical_gap(places), 0.007, 0.075))
    radius *= 0.7 if columns and nodes > 16 else 1
    # Dense graphs fade, so that their pattern shows and not a solid disc.
    opacity = float(np.clip(14 / math.sqrt(graph.number_of_edges() + 1), 0.06, 0.9))
    paths = [_lattice_path(places, link) if columns else places[list(link)] for link in two_way]
    width, alpha = 1.1 if len(paths) < 150 else 0.5, 0.9 if columns else opacity
    axes.add_collection(LineCollection(paths, colors=_EDGE_COLOUR, lw=width, alpha=alpha, zorder=1))
    if one_way:
        _draw_arrows(axes, places[np.array(one_way)], radius, opacity)
    _draw_nodes(axes, places, radius)
    return figure


def _lattice_columns(graph: nx.Graph) -> int | None:
    """The width of a grid or torus that is numbered row by row, if the graph is one."""
    nodes, links = len(graph), set(map(frozenset, graph.edges))
    for columns in range(2, nodes // 2 + 1):
        if nodes % columns or not graph.has_edge(0, columns):
            continue
        for periodic in (False, True):
            lattice = nx.grid_2d_graph(nodes // columns, columns, periodic=periodic)
            if links == {frozenset(r * columns + c for r, c in link) for link in lattice.edges}:
                return columns
    return None


def _lattice_places(nodes: int, columns: int) -> np.ndarray:
    row, column = np.divmod(np.arange(nodes), columns)
    return nx.rescale_layout(np.column_stack([column, -row]).astype(float), scale=0.9)


def _lattice_path(places: np.ndarray, link: tuple[int, int]) -> np.ndarray:
    """A straight line, or an arc for a torus's link that would run through a whole row."""
    start, end = places[list(link)]
    cell, length = np.linalg.norm(places[1] - places[0]), np.linalg.norm(end - start)
    if length < 1.5 * cell:
        return np.array([start, end])
    along = np.linspace(0, 1, 41)[:, None]
    bulge = (end - start)[::-1] * [-1, 1] / length * min(0.3 * cell, 0.2)
    return start + along * (end - start) + np.sqrt(4 * along * (1 - along)) * bulge


def _free_places(graph: nx.Graph) -> np.ndarray:
    nodes = len(graph)
    degrees = [degree for _, degree in graph.degree]
    if nodes == 1:
        return np.zeros((1, 2))
    if min(degrees) == max(degrees) or max(degrees) <= 2 or nx.density(graph) > 0.5:
        return _circle(nodes)
    if max(degrees) == nodes - 1:
        return np.insert(_circle(nodes - 1), np.argmax(degrees), 0, axis=0)
    if nodes <= _MOST_NODES_FOR_STRESS_LAYOUT and nx.is_connected(graph):
        layout = nx.kamada_kawai_layout(graph)
    else:
        layout = nx.spring_layout(graph, seed=0, iterations=30)
    return np.array([layout[node] for node in range(nodes)])


def _circle(count: int) -> np.ndarray:
    angles = 2 * np.pi * np.arange(count) / count
    return np.column_stack([np.sin(angles), np.cos(angles)])


def _typical_gap(places: np.ndarray) -> float:
    from scipy.spatial import KDTree

    distances, _ = KDTree(places).query(places, k=2)
    return float(np.median(distances[:, 1]))


def _draw_arrows(axes: Axes, ends: np.ndarray, radius: float, opacity: float) -> None:
    start, span = ends[:, 0], ends[:, 1] - ends[:, 0]
    length = np.linalg.norm(span, axis=1, keepdims=True)
    span = span * np.clip(1 - radius / length, 0.5, 1)  # the head stops at the node's rim
    axes.quiver(
        *start.T,
        *span.T,
        angles="xy",
        scale_units="xy",
        scale=1,
        width=0.0035 if len(ends) < 150 else 0.0018,
        headwidth=6,
        headlength=8,
        headaxislength=7,
        minlength=0,
        color=_EDGE_COLOUR,
        alpha=opacity,
    )


def _draw_nodes(axes: Axes, places: np.ndarray, radius: float) -> None:
    diameter = radius * 72 * _SIDE_INCHES / 1.15  # in points
    axes.scatter(places[:, 0], places[:, 1], s=diameter**2, c=_NODE_COLOUR, lw=0, zorder=2)
    if len(places) <= _MOST_NUMBERED_NODES:
        for node, (x, y) in enumerate(places):
            size = 0.5 * diameter
            axes.text(x, y, str(node), color="white", size=size, ha="center", va="center_baseline")
