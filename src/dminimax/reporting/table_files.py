"""The final table for a spreadsheet and for a paper. In both, a user's text stays text."""

import csv
import io
import re

from dminimax.reporting import metrics, tables
from dminimax.reporting.grouping import Comparison

_LATEX = {
    **{mark: f"\\{mark}" for mark in "&%$#_{}"},
    **{mark: f"{{{mark}}}" for mark in "[]*"},  # after a row's end, they would be its arguments
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "–": "--",
}


def as_csv(comparison: Comparison) -> bytes:
    """For each metric, its mean, its sample deviation and its count over the finished runs."""
    names, _ = tables.final_table(comparison)
    writer = csv.writer(text := io.StringIO())
    columns = [f"{name}_{part}" for name in names for part in ("mean", "std", "runs")]
    writer.writerow(["group", "runs", *map(inert, columns)])
    for group in comparison.groups:
        cells: list[object] = [inert(comparison.label(group)), len(group.runs)]
        for values in (metrics.final_values(group.runs, name) for name in names):
            spread = float(values.std(ddof=1)) if len(values) > 1 else ""
            cells += [float(values.mean()) if len(values) else "", spread, len(values)]
        writer.writerow(cells)
    return text.getvalue().encode(errors="replace")


def as_latex(comparison: Comparison) -> bytes:
    """A tabular that needs no package. It has the results, without the network's diagnostics."""
    names, rows = tables.final_table(comparison)
    shown = list(filter(metrics.is_result, names))
    table = [["", "runs", *shown], *([r.label, r.runs, *(r.cells[n] for n in shown)] for r in rows)]
    header, *body = [" & ".join(map(_escaped, cells)) + r" \\" for cells in table]
    begin = rf"\begin{{tabular}}{{l{'r' * (1 + len(shown))}}}"
    lines = [begin, r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}", ""]
    return "\n".join(lines).encode(errors="replace")


def inert(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula, but for a number or a sign."""
    return f"'{text}" if re.match(r"(?![+-](\d+(\.\d+)?)?\Z)\s*[=+\-@]", text) else text


def _escaped(text: str) -> str:
    return "".join(_LATEX.get(mark, mark) for mark in " ".join(text.split()))
