"""A picture of which sites were alive at each step."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from dminimax.reporting import style
from dminimax.reporting.run_folder import RunFolder

_COLOURS = {"away": "#fde3d5", "live": style.BLUE}
_MOST_ROWS, _MOST_COLUMNS = 10_000, 2000


def states(run: RunFolder) -> tuple[np.ndarray, np.ndarray]:
    """The steps at which something changed, and [node, stretch] places in `_COLOURS`."""
    spans = [span for site in run.sites for span in _spans(site)]
    bounds = np.unique([step for span in spans for step in span[:2]])
    bounds = np.append(bounds[: -1 : 1 + len(bounds) // _MOST_COLUMNS], bounds[-1:])
    added = (1 + max(row["live"]) for _, _, row in spans if "keys" in row)
    nodes = max([run.config["nodes"], *added])
    nodes = min(nodes, _MOST_ROWS)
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
    colours = ListedColormap([*_COLOURS.values()])
    axes.pcolormesh(bounds, edges, table, cmap=colours, vmin=0, vmax=1, rasterized=True)
    if len(table) <= 32:
        axes.hlines(edges, bounds[0], bounds[-1], color="white")
    axes.set(xlabel="Steps", ylabel="Node", ylim=(edges[-1], edges[0]))
    axes.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if 0 < len(names) <= 32:
        labels = [style.plain(f"{key}…  {node}") for node, key in names.items()]
        axes.set_yticks(list(names), labels, family="monospace")
        axes.set_ylabel("Key and node")
    keys = [Patch(color=colour, label=name) for name, colour in reversed(_COLOURS.items())]
    figure.legend(handles=keys, loc="outside upper right", ncols=2)
    return figure


def _spans(site: RunFolder) -> Iterator[tuple[int, int, dict[str, Any]]]:
    """A site that joins anew was away before, so its last view holds only as far as it logged."""
    logged = [row["step"] for row in site.metrics]
    for row, after in itertools.pairwise([*site.read_members(), {"step": np.inf, "joins": True}]):
        stop = after["step"]
        if after["joins"]:
            stop = max((step for step in logged if step < stop), default=0)
        if stop > row["step"]:
            yield row["step"], stop, row
