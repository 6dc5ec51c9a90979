"""Figures of training as it went on."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from dminimax.reporting import metrics, style
from dminimax.reporting.grouping import Comparison, Group
from dminimax.reporting.run_folder import RunFolder

STOPPED: dict[str, Any] = {"marker": "x", "linestyle": "", "markersize": 6, "markeredgewidth": 1.5}
STOPPED_ENTRY = {"unfinished or diverged": {**STOPPED, "color": style.MUTED}}


class _Line(NamedTuple):
    """One group's runs in its panel, as arrays of (step, x, y)."""

    axes: Axes
    label: str
    colour: str
    curves: dict[RunFolder, np.ndarray]


def group_colours(comparison: Comparison, *without: str | None) -> dict[Group, str]:
    """Groups that differ only in the given keys share a colour."""
    labels = {group: comparison.label(group, without=without) for group in comparison.groups}
    colours = style.colours(list(labels.values()))
    return {group: colours[label] for group, label in labels.items()}


def is_squared(metric: str) -> bool:
    return metric.endswith("_sq") or metric.startswith(("consensus_", "stepsize_", "grad_phi_"))


def draw_metric(comparison: Comparison, panels: str | None, metric: str, x: str) -> Figure:
    return _draw_bands(comparison, panels, metrics.title(metric), x, {metric: "-"})


def draw_running_mean(comparison: Comparison, panels: str | None) -> Figure:
    """Theorem 2 bounds this by a power of K, which is a straight line here."""
    metric = "grad_phi_running_mean"
    title = metrics.title(metric)
    figure = _draw_bands(comparison, panels, title, "step", {metric: "-"}, log_x=True)
    for axes in figure.axes:
        axes.set_xlabel("Steps K")
    return figure


def draw_stepsizes(comparison: Comparison, panels: str | None) -> Figure:
    dashes = {"stepsize_x": "-", "stepsize_y": "--"}
    title = "Stepsizes of x (solid) and y (dashed)"
    return _draw_bands(comparison, panels, title, "step", dashes, log_x=True)


def draw_trajectories(comparison: Comparison, panels: str | None) -> Figure:
    """Each run's own path: a mean over seeds is a path that no run took."""
    title = "Trajectory of the node mean"
    figure, grid = style.canvas(title, list(comparison.split(panels)), share_x=True)
    lines = _lines(comparison, panels, grid, "x_mean", "y_mean")
    for axes in grid:
        axes.set(xlabel="x", ylabel="y" if axes is grid[0] else "")
    for axes, _, colour, curves in lines:
        for run, points in curves.items():
            _, x, y = metrics.thin(points).T
            axes.plot(x, y, color=colour, alpha=0.9 if len(curves) == 1 else 0.6)
            axes.plot(x[0], y[0], "o", color=style.INK, markerfacecolor="white", zorder=3)
            end = STOPPED if run.summary is None else {"marker": "o", "markersize": 4.5}
            axes.plot(x[-1], y[-1], color=colour, zorder=4, **end)
    if framed := _framed(lines):
        grid[0].set_xlim(style.frame([points[:, 1] for points in framed]))
        grid[0].set_ylim(style.frame([points[:, 2] for points in framed]))
    start = {"marker": "o", "linestyle": "", "color": style.INK, "markerfacecolor": "white"}
    marks: dict[str, Any] = {"start": start}
    if all(group.settings.get("problem") == "TwoNode" for group in comparison.groups):
        marks["stationary points"] = {"color": style.MUTED, "linestyle": "--", "lw": 1}
        for axes in grid:
            axes.axline((0, 2 / 3), slope=5 / 3, zorder=1, **marks["stationary points"])
    style.add_legend(figure, _legend(lines) | marks)
    return figure


def _draw_bands(
    comparison: Comparison,
    panels: str | None,
    title: str,
    x: str,
    dashes: Mapping[str, str],
    *,
    log_x: bool = False,
) -> Figure:
    figure, grid = style.canvas(title, list(comparison.split(panels)))
    layers = [_lines(comparison, panels, grid, x, metric) for metric in dashes]
    if framed := _framed([line for lines in layers for line in lines]):
        squared = any(map(is_squared, dashes))
        style.fit_vertical(grid[0], [points[:, 2] for points in framed], squared=squared)
    for lines, dash in zip(layers, dashes.values(), strict=True):
        for place, line in enumerate(lines):
            _draw_band(line, dash, depth=2 + 1 / (place + 1))  # the first lies on top
    for axes in grid:
        axes.set_xlabel(metrics.title(x))
        if log_x and axes.dataLim.x1 > 1:
            axes.set_xscale("log", nonpositive="mask")
        elif axes.dataLim.x1 >= 10_000:
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    style.add_legend(figure, _legend(layers[0]))
    return figure


def _draw_band(line: _Line, dash: str, depth: float) -> None:
    axes, band = line.axes, metrics.band([*line.curves.values()])
    marker = "o" if len(band.x) <= 12 else ""
    axes.plot(band.x, band.mean, dash, color=line.colour, marker=marker, ms=3, zorder=depth)
    if len(line.curves) > 1:
        axes.fill_between(band.x, band.low, band.high, color=line.colour, alpha=0.16, lw=0)
    for run, points in line.curves.items():
        if run.summary is None:
            mark_stop(axes, points[-1, 1], points[-1, 2], line.colour)


def mark_stop(axes: Axes, x: float, y: float, colour: str) -> None:
    """A cross, held at the frame's edge if the run had left it."""
    y = np.clip(y, *axes.get_ylim())
    axes.plot(x, y, color=colour, clip_on=False, zorder=4, **STOPPED)


def _lines(
    comparison: Comparison, panels: str | None, grid: list[Axes], x: str, y: str
) -> list[_Line]:
    colours = group_colours(comparison, panels)
    return [
        _Line(axes, comparison.label(group, without=[panels]), colours[group], curves)
        for axes, groups in zip(grid, comparison.split(panels).values(), strict=True)
        for group in groups
        if (curves := {run: c for run in group.runs if len(c := metrics.curve(run, x, y))})
    ]


def _framed(lines: list[_Line]) -> list[np.ndarray]:
    """What the frame must hold. A run that blew up would flatten all the others."""
    pairs = [pair for line in lines for pair in line.curves.items()]
    sizes = [np.abs(points[:, 2]).max() for run, points in pairs if run.summary is not None]
    reach = 10 * max(sizes, default=np.inf)
    return [points if np.abs(points[:, 2]).max() <= reach else points[:1] for _, points in pairs]


def _legend(lines: list[_Line]) -> dict[str, dict[str, Any]]:
    entries: dict[str, dict[str, Any]] = {line.label: {"color": line.colour} for line in lines}
    is_stopped = any(run.summary is None for line in lines for run in line.curves)
    return entries | STOPPED_ENTRY if is_stopped else entries
