"""Pictures of a single run: its graph, its data, its nodes' stepsizes, samples and timeline."""

from collections.abc import Iterator
from itertools import pairwise, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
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
_STATES = {"away": "#fde3d5", "live": style.BLUE}
_MOST_ROWS, _MOST_COLUMNS = 10_000, 2000  # of a timeline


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


def states(run: RunFolder) -> tuple[np.ndarray, np.ndarray]:
    """The steps at which something changed, and [node, stretch] places in `_STATES`."""
    spans = [span for site in run.sites for span in _spans(site)]
    bounds = np.unique([step for span in spans for step in span[:2]])
    bounds = np.append(bounds[: -1 : 1 + len(bounds) // _MOST_COLUMNS], bounds[-1:])
    added = (1 + max(row["live"]) for _, _, row in spans if "keys" in row)
    nodes = min(max([run.config["nodes"], *added]), _MOST_ROWS)
    table = np.full((nodes, max(0, len(bounds) - 1)), np.nan)
    for start, stop, row in sorted(spans, key=lambda span: len(span[2]["live"])):
        columns = slice(*np.searchsorted(bounds, [start, stop]))  # the largest group paints last
        table[:, columns] = 0
        table[row["live"] + row.get("slow", []), columns] = 1  # an older folder has slow sites
    return bounds, table


def draw_timeline(run: RunFolder) -> Figure | None:
    with run.reading("members.jsonl", "a row here or at another of its sites"):
        bounds, table = states(run)
        rows = [row for site in run.sites for row in site.read_members() if "keys" in row]
        names = {
            n: key[:12] for row in rows for n, key in zip(row["live"], row["keys"], strict=True)
        }
    if not table.size:
        return None
    figure = Figure(figsize=(7.2, 2.8), layout="constrained")
    figure.suptitle("Who was alive", x=0.02, ha="left", fontsize=10.5, weight="bold")
    axes, edges = figure.subplots(), np.arange(len(table) + 1) - 0.5
    colours = ListedColormap([*_STATES.values()])
    axes.pcolormesh(bounds, edges, table, cmap=colours, vmin=0, vmax=1, rasterized=True)
    if len(table) <= 32:
        axes.hlines(edges, bounds[0], bounds[-1], color="white")
    axes.set(xlabel="Steps", ylabel="Node", ylim=(edges[-1], edges[0]))
    axes.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if 0 < len(names) <= 32:
        labels = [style.plain(f"{key}…  {node}") for node, key in names.items()]
        axes.set_yticks(list(names), labels, family="monospace")
        axes.set_ylabel("Key and node")
    keys = [Patch(color=colour, label=name) for name, colour in reversed(_STATES.items())]
    figure.legend(handles=keys, loc="outside upper right", ncols=2)
    return figure


def _spans(site: RunFolder) -> Iterator[tuple[int, int, dict[str, Any]]]:
    """A site that joins anew was away before, so its last view holds only as far as it logged."""
    logged = [row["step"] for row in site.metrics]
    for row, after in pairwise([*site.read_members(), {"step": np.inf, "joins": True}]):
        stop = after["step"]
        if after["joins"]:
            stop = max((step for step in logged if step < stop), default=0)
        if stop > row["step"]:
            yield row["step"], stop, row
