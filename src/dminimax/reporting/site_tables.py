"""The answer to "did we gain?", as rows of text."""

from collections.abc import Mapping
from typing import Any, NamedTuple

_MODELS = ("before", "together", "alone", "local")
_METRICS = {"accuracy": "Accuracy", "auc": "AUC", "mse": "Mean squared error"}


class SiteTable(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    notes: list[str]


def site_tables(table: Mapping[str, Any]) -> list[SiteTable]:
    """By site, and by group if the data has groups."""
    metric, found = str(table["metric"]), []
    for kind in ("site", "group"):
        if not (rows := table[f"{kind}s"]):
            continue
        keys = [k for k in ("training_rows", "test_rows", *_MODELS) if any(k in r for r in rows)]
        header = [kind, *(key.replace("_", " ") for key in keys)]
        lines = [[str(row["name"]), *(_cell(row.get(k), k, metric) for k in keys)] for row in rows]
        if "alone" in keys:
            header += ["gain (95% interval)", "verdict"]
            for line, row in zip(lines, rows, strict=True):
                line += _gain(row["gain"], metric)
        notes = [f"{row['name']}: {note}" for row in rows for note in row.get("notes", ())]
        if metric == "auc" and table["sites"][1:]:
            notes.append("Rows are ranked within their own site here, and not across sites.")
        title = f"{_METRICS.get(metric, metric.capitalize())} on the test rows, by {kind}"
        found.append(SiteTable(title, header, lines, notes))
    return found


def _cell(value: float | None, key: str, metric: str) -> str:
    if value is None:
        return ""
    return f"{value:,}" if key.endswith("rows") else format(value, _form(metric))


def _gain(interval: list[float] | None, metric: str) -> list[str]:
    if interval is None:
        return ["", "unknown"]
    low, high = interval
    verdict = "gained" if low > 0 else "lost" if high < 0 else "may be noise"
    return [f"{low:+{_form(metric)}} to {high:+{_form(metric)}}", verdict]


def _form(metric: str) -> str:
    return {"accuracy": ".1%", "auc": ".3f"}.get(metric, ".4g")
