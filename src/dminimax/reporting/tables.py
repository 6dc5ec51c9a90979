"""The final metrics and the settings, as text."""

import math
from typing import NamedTuple

import numpy as np

from dminimax.reporting import metrics
from dminimax.reporting.grouping import Comparison, Group, spell


class Row(NamedTuple):
    label: str
    runs: str
    warning: str
    cells: dict[str, str]  # by metric


def final_table(comparison: Comparison) -> tuple[list[str], list[Row]]:
    """The column names, and a row for each group. Only finished runs are averaged."""
    groups = comparison.groups
    names = metrics.metric_names(r.summary for group in groups for r in group.runs if r.summary)
    rows = []
    for group in groups:
        cells = {name: _cell(group, name) for name in names}
        rows.append(Row(comparison.label(group), str(len(group.runs)), _warning(group), cells))
    return names, rows


def settings_tables(comparison: Comparison) -> tuple[dict[str, str], dict[str, list[str]]]:
    """The settings that all groups share, and each group's value of the others."""
    groups = comparison.groups
    keys = dict.fromkeys(key for group in groups for key in group.settings)
    values = {
        key: [spell(group.settings[key]) if key in group.settings else "" for group in groups]
        for key in keys
    }
    shared = {key: column[0] for key, column in values.items() if len(set(column)) == 1}
    return shared, {key: column for key, column in values.items() if key not in shared}


def mean_and_spread(values: np.ndarray) -> str:
    """The mean ± the sample standard deviation, the mean to no finer than the spread warrants."""
    mean, spread = values.mean(), values.std(ddof=1) if np.ptp(values) else 0
    if not spread:
        return f"{mean:,.0f}" if mean.is_integer() and abs(mean) < 1e15 else _short(mean, 4)
    digits = 2 + math.floor(math.log10(abs(mean) or spread)) - math.floor(math.log10(spread))
    return f"{_short(mean, min(max(digits, 2), 6))} ± {_short(spread, 2)}"


def _short(value: float, digits: int) -> str:
    rounded = float(f"{value:.{digits}g}")
    return f"{rounded:,g}" if 1e-3 <= abs(rounded) < 1e6 or not value else f"{value:.{digits - 1}e}"


def _cell(group: Group, metric: str) -> str:
    values = metrics.final_values(group.runs, metric)
    if not len(values):
        return "–"
    partial = f" ({len(values)} of {len(group.runs)})" if len(values) < len(group.runs) else ""
    return mean_and_spread(values) + partial


def _warning(group: Group) -> str:
    if not group.unfinished:
        return ""
    steps = [max((row["step"] for row in run.metrics), default=0) for run in group.unfinished]
    last = ", ".join(map(str, sorted(set(steps))))
    return f"{len(steps)} unfinished or diverged, at step {last}"
