"""Final metrics against a swept setting."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dminimax.reporting import metrics, style
from dminimax.reporting.curves import STOPPED_ENTRY, group_colours, is_squared, mark_stop
from dminimax.reporting.grouping import Comparison, Group, is_number, rank, spell

_MARKERS = "os^Dv<>"  # seven, so that lines of one colour differ in them


def draw_final(comparison: Comparison, panels: str | None, metric: str, key: str) -> Figure:
    """A line for each combination of the other settings; level, if it lacks the key."""
    split = comparison.split(panels)
    figure, grid = style.canvas(f"{metrics.title(metric)}, at the end", list(split), share_x=True)
    finals = [metrics.final_values(group.runs, metric) for group in comparison.groups]
    if finals := [values for values in finals if len(values)]:
        style.fit_vertical(grid[0], finals, squared=is_squared(metric))
    places = _lay_out(grid[0], [group.settings.get(key) for group in comparison.groups])
    colours = group_colours(comparison, panels, key)
    legend: dict[str, dict[str, Any]] = {}
    markers: dict[str, str] = {}
    for axes, groups in zip(grid, split.values(), strict=True):
        axes.set_xlabel(style.plain(key))
        lines: dict[tuple[str, bool], list[Group]] = {}
        for group in groups:
            label = comparison.label(group, without=[panels, key])
            lines.setdefault((label, group.settings.get(key) is not None), []).append(group)
        for (label, swept), members in lines.items():
            colour = colours[members[0]]
            look: dict[str, Any] = {"color": colour, "linestyle": "--"}
            marker = markers.setdefault(label, _MARKERS[len(markers) % len(_MARKERS)])
            if swept:
                look |= {"linestyle": "-", "marker": marker, "fillstyle": "none", "linewidth": 1.1}
                points = {places[rank(group.settings[key])]: group for group in members}
                _draw_sweep(axes, dict(sorted(points.items())), metric, look)
            else:
                _draw_level(axes, members[0], metric, colour)
            name = label if swept or not members[0].unfinished else f"{label} (some unfinished)"
            legend.setdefault(name, look)
    stopped = any(group.unfinished for group in comparison.groups)
    style.add_legend(figure, legend | STOPPED_ENTRY if stopped else legend)
    return figure


def draw_trade_off(comparison: Comparison, gap: str) -> Figure:
    """Accuracy against the gap, with a point for each slack and a line for all else."""
    key, lines = "problem.slack", dict[str, list[Group]]()
    for group in sorted(comparison.groups, key=lambda group: rank(group.settings.get(key))):
        lines.setdefault(comparison.label(group, without=[key]), []).append(group)
    figure, (axes,) = style.canvas("Accuracy against the gap, by slack", [""])
    axes.set(xlabel=metrics.title(gap), ylabel=metrics.title("test_accuracy"))
    axes.margins(0.1)
    colours = style.colours(list(lines))
    for label, groups in lines.items():
        x, y = ([_spread(group, name)[0] for group in groups] for name in (gap, "test_accuracy"))
        axes.plot(x, y, marker="o", color=colours[label])
        for group, point in zip(groups, zip(x, y, strict=True), strict=True):
            slack = style.plain(spell(group.settings.get(key)), 8)
            axes.annotate(slack, point, (5, -10), textcoords="offset points", fontsize=8)
    if len(lines) > 1:
        style.add_legend(figure, {label: {"color": colour} for label, colour in colours.items()})
    return figure


def _lay_out(axes: Axes, values: list[Any]) -> dict[tuple[int, Any], float]:
    """Set up the horizontal axis, and say where each value lies on it."""
    distinct = {rank(value): value for value in sorted(values, key=rank) if value is not None}
    if distinct and all(is_number(value) for value in distinct.values()):
        numbers = np.array([metrics.number(value) for value in distinct.values()])
        if numbers.min() > 0 and style.spans_decades(numbers, 1.2):
            axes.set_xscale("log")
        if not np.isnan(numbers).any():
            return dict(zip(distinct, numbers, strict=True))
    names = [style.plain(spell(value), 16) for value in distinct.values()]
    axes.set_xticks(range(len(names)), names)
    return {value: place for place, value in enumerate(distinct)}


def _draw_sweep(axes: Axes, points: dict[float, Group], metric: str, look: dict[str, Any]) -> None:
    x, colour = list(points), look["color"]
    mean, low, high = np.array([_spread(group, metric) for group in points.values()]).T
    axes.plot(x, mean, **look)
    axes.fill_between(x, low, high, color=colour, alpha=0.16, lw=0)
    higher_is_better = metric.endswith(("accuracy", "auc", "score"))
    for place, group in points.items():
        if group.unfinished:
            mark_stop(axes, place, -np.inf if higher_is_better else np.inf, colour)


def _draw_level(axes: Axes, group: Group, metric: str, colour: str) -> None:
    mean, low, high = _spread(group, metric)
    if not np.isnan(mean):
        axes.axhline(mean, color=colour, linestyle="--")
        axes.axhspan(low, high, color=colour, alpha=0.16, lw=0)


def _spread(group: Group, metric: str) -> tuple[float, float, float]:
    values = metrics.final_values(group.runs, metric)
    return (values.mean(), values.min(), values.max()) if len(values) else (np.nan,) * 3
