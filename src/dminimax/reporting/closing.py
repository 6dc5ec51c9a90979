"""What a run or a sweep prints at its end."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dminimax.reporting import metrics, tables
from dminimax.reporting.grouping import compare
from dminimax.reporting.run_folder import RunFolder
from dminimax.reporting.site_tables import site_tables

_OF_THE_TRAINING = ("grad_norm_sq", "grad_x_norm_sq", "grad_phi_norm_sq", "loss")
_UNSAID = ("attack_radius", "parity_gap", "decision_gap")


def headline(names: Sequence[str], config: Mapping[str, Any]) -> list[str]:
    """Of these metrics, the few that say how well the problem was solved."""
    constraint = f"{config.get('problem', {}).get('constraint')}_difference"
    results = [
        name
        for name in filter(metrics.is_result, names)
        if name not in _OF_THE_TRAINING + _UNSAID and not name.startswith(("best_", "validation_"))
        if name == constraint or name not in metrics.DIFFERENCES
    ]
    return results or [name for name in _OF_THE_TRAINING if name in names and "_x_" not in name]


def closing_words(summary: Mapping[str, Any], config: Mapping[str, Any], whose: str) -> str:
    """`whose` says where the test samples are, if they are not all."""
    kept = "best_" * ("best_step" in summary)
    model = f"The best model, of step {summary['best_step']:,}" if kept else "The final model"
    group = "site's" if config.get("problem", {}).get("groups") == "nodes" else "group's"
    rows = []
    for name in headline(list(summary), config):
        value = summary.get(kept + name, summary[name])
        rows.append([metrics.title(name).replace("group's", group), _shown(name, value)])
    lines = [f"Finished: {config['out']}", f"{model}, after {summary['step']:,} steps{whose}:"]
    return "\n".join([*lines, *aligned(rows)])


def next_commands(out: Path, *, can_predict: bool, can_export: bool) -> str:
    here = Path.cwd()
    folder = shlex.quote(str(out.relative_to(here) if out.is_relative_to(here) else out))
    commands = [f"dminimax report {folder}"]
    commands += [f"dminimax predict {folder} FILE --out predictions.csv"] * can_predict
    commands += [f"dminimax export {folder} --format pretrained"] * can_export
    return "\n  ".join(["summary.json has every figure. Next:", *commands])


def sites_text(table: Mapping[str, Any]) -> str:
    lines = []
    for title, header, rows, notes in site_tables(table):
        lines += [f"{title}:", *aligned([header, *rows]), *(f"  {note}" for note in notes)]
    return "\n".join(lines)


def sweep_text(runs: Sequence[RunFolder]) -> str:
    names, rows = tables.final_table(compare(runs))
    wanted = dict.fromkeys(name for run in runs for name in headline(names, run.config))
    kept = [f"best_{name}" if f"best_{name}" in names else name for name in wanted]
    lines = [[row.label, row.runs, *(row.cells[n] for n in kept), row.warning] for row in rows]
    return "\n".join(["The sweep's results:", *aligned([["", "runs", *kept, ""], *lines])])


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """The first column to the left, and the others to the right."""
    rows = [[cell if cell.isprintable() else repr(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(["", row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
        for row in rows
    ]


def _shown(name: str, value: float | None) -> str:
    if value is None:
        return "not finite"
    if name.endswith("_accuracy") and name in metrics.RESULTS:
        return f"{value:.1%}"
    return f"{value:,.0f}" if float(value).is_integer() and abs(value) < 1e15 else f"{value:.4g}"
