"""Pictures of a single run: its graph, its data, its nodes' stepsizes and its samples."""

from itertools import zip_longest
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

from dminimax.errors import DminimaxError
from dminimax.reporting import metrics, style
from dminimax.reporting.drawing import draw_graph
from dminimax.reporting.grouping import is_number
from dminimax.reporting.run_folder import RunFolder

_MOST_DRAWN_NODES = 5000
_MOST_NAMED_CLASSES = 20
_MOST_NODE_CURVES = 100
_MOST_SAMPLE_PIXELS = 8192**2


def draw_run_graph(run: RunFolder) -> Figure | None:
    graph = run.manifest.get("graph") or {"edges": None}
    with run.reading("run.json", "the graph"):
        if graph["edges"] is None or graph["nodes"] > _MOST_DRAWN_NODES:
            return None
        nodes, edges = graph["nodes"], graph["edges"]
        if not set(np.ravel(edges)) <= set(range(nodes)) or nodes < 1:
            raise ValueError("an edge names a node that is not there")
        rho = f", ρ = {graph['rho']:.4g}" if is_number(graph.get("rho")) else ""
        return draw_graph(nodes, edges, f"{style.plain(str(graph['name']), 24)}, n = {nodes}{rho}")


def draw_labels(run: RunFolder) -> Figure | None:
    """Shares show a small node's classes as clearly as a large one's; the bars give the sizes."""
    if not run.manifest.get("label_counts"):
        return None
    with run.reading("run.json", "label_counts"):
        known = [site.manifest["label_counts"] for site in run.sites or [run]]
        rows = {node: row for own in known for node, row in enumerate(own) if row is not None}
        blank = [0] * len(next(iter(rows.values()), ()))  # a site knows no other's counts
        counts = np.array([rows.get(n, blank) for n in range(max(map(len, known)))], dtype=np.int64)
        nodes, classes = counts.shape
        names = [style.plain(str(name), 16) for name in run.manifest.get("class_names") or []]
    if not classes:
        return None
    sizes = counts.sum(axis=1)
    figure = Figure(figsize=(4.8, 3.4), layout="constrained")
    figure.suptitle("Labels at each node", x=0.02, ha="left", fontsize=10.5, weight="bold")
    top, axes = figure.subplots(2, sharex=True, height_ratios=(1, 4))
    top.bar(range(nodes), sizes, color="#94a3b8", width=0.8 if nodes <= 100 else 1)
    top.set_ylabel("Samples")
    shares = counts.T / np.maximum(sizes, 1)
    image = axes.imshow(shares, aspect="auto", cmap="Blues", vmin=0, interpolation="nearest")
    figure.colorbar(image, ax=axes, label="Share of the node's samples").outline.set_visible(False)
    axes.set(xlabel="Node", ylabel="Class")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    if len(names) == classes <= _MOST_NAMED_CLASSES:
        axes.set_yticks(range(classes), names)
    for part in (top, axes):
        part.grid(False)
    return figure


def draw_node_stepsizes(runs: dict[str, RunFolder]) -> Figure | None:
    """A line for each node, so that inconsistent stepsizes fan out."""
    tables = {name: table for name, run in runs.items() if len(table := _node_stepsizes(run))}
    if not tables:
        return None
    figure, grid = style.canvas("Stepsize of x at each node", list(tables))
    values = [table[:, 1:][~np.isnan(table[:, 1:])] for table in tables.values()]
    style.fit_vertical(grid[0], values, squared=True)
    for axes, table in zip(grid, tables.values(), strict=True):
        steps, nodes = table[:, 0], table[:, 1:]
        nodes = nodes[:, :: 1 + (nodes.shape[1] - 1) // _MOST_NODE_CURVES]
        axes.plot(steps, nodes, color=style.BLUE, alpha=0.5, linewidth=0.8)
        axes.set(xlabel="Steps", xscale="log")
    return figure


def _node_stepsizes(run: RunFolder) -> np.ndarray:
    rows = [row for row in run.read_node_metrics() if row.get("stepsize_x") and row["step"] > 0]
    with run.reading("nodes.jsonl", "stepsize_x"):
        lists = [[row["step"], *row["stepsize_x"]] for row in metrics.thin(rows)]
        columns = zip_longest(*lists)  # the lists grow when a site is added
        table = np.array([[metrics.number(value) for value in each] for each in columns]).T
    return table if rows and not np.isnan(table[:, 1:]).all() else table[:0]


def samples_png(path: Path) -> bytes:
    """Decoded and encoded afresh, so that only pixels reach the page."""
    try:
        with Image.open(path, formats=["PNG"]) as image:
            if image.width * image.height > _MOST_SAMPLE_PIXELS:
                raise ValueError(f"it has over {_MOST_SAMPLE_PIXELS:,} pixels")
            return style.image_png(image.convert("RGB"))
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise DminimaxError(f"{path} cannot be read as a PNG: {error}") from error
