"""Which pictures a set of runs gets, in which section and under which file name."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from matplotlib.figure import Figure

from dminimax.reporting import curves, metrics, portraits, style
from dminimax.reporting.finals import draw_final, draw_trade_off
from dminimax.reporting.grouping import Comparison
from dminimax.reporting.run_folder import RunFolder
from dminimax.reporting.timeline import draw_timeline

_MOST_PORTRAITS = 12


@dataclass(frozen=True)
class Picture:
    name: str  # of its file, without the suffix
    description: str
    versions: dict[str, bytes]  # a PNG for each horizontal axis, or one under ""
    files: dict[str, bytes]  # by suffix
    caption: str = ""


class Gallery:
    def __init__(
        self, comparison: Comparison, *, against: str, panels: str | None, final: str | None
    ) -> None:
        self._against = against
        self._comparison, self._panels, self._final = comparison, panels, final
        self._runs = [run for group in comparison.groups for run in group.runs]
        self._logged = metrics.metric_names(row for run in self._runs for row in run.metrics)
        self._first_runs = {comparison.label(group): group.runs[0] for group in comparison.groups}
        self._taken: set[str] = set()
        self.axes = [
            axis for axis, name in metrics.AXES.items() if axis == "steps" or self._moves(name)
        ]

    def sections(self) -> dict[str, list[Picture]]:
        network = [n for n in metrics.NETWORK if n != "skipped_gradients" or self._moves(n)]
        with style.theme():
            sections = {
                "Sweep": list(self._sweep()),
                "Results": [*self._curves(metrics.RESULTS), *self._paths()],
                "Stepsizes": [*self._stepsizes(), *self._curves(metrics.INCONSISTENCY)],
                "Consensus": list(self._curves(network)),
                "Sites": list(self._timelines()),
                "Samples": list(self._samples()),
                "Graph and data": [
                    *self._portraits("graph", "graph", portraits.draw_run_graph),
                    *self._portraits("labels", "label_counts", portraits.draw_labels),
                ],
                # Last, so that a metric called "graph" takes no file name from our pictures.
                "Other metrics": list(self._curves(_users(self._logged))),
            }
        return {title: pictures for title, pictures in sections.items() if pictures}

    def _moves(self, metric: str) -> bool:
        return any(row.get(metric) for run in self._runs for row in run.metrics)

    def _sweep(self) -> Iterator[Picture]:
        groups = self._comparison.groups
        if len({repr(group.settings.get("problem.slack")) for group in groups}) > 1:
            asked = {f"{group.settings.get('problem.constraint')}_difference" for group in groups}
            for gap in (gap for gap in metrics.DIFFERENCES if gap in asked):
                yield self._picture(f"trade-off-{gap}", draw_trade_off(self._comparison, gap))
        if self._final is None:
            return
        names = metrics.metric_names(run.summary for run in self._runs if run.summary)
        for metric in [name for name in names if name in metrics.RESULTS] + _users(names):
            figure = draw_final(self._comparison, self._panels, metric, self._final)
            yield self._picture(f"final-{metric}", figure)

    def _curves(self, names: Iterable[str]) -> Iterator[Picture]:
        for metric in filter(self._logged.__contains__, names):
            draw = partial(curves.draw_metric, self._comparison, self._panels, metric)
            files = style.figure_files(draw(metrics.AXES[self._against]))
            others = [axis for axis in self.axes if axis != self._against]
            versions = {axis: style.figure_png(draw(metrics.AXES[axis])) for axis in others}
            versions[self._against] = files["png"]
            yield Picture(self._file_name(metric), metrics.title(metric), versions, files)

    def _paths(self) -> Iterator[Picture]:
        if "grad_phi_running_mean" in self._logged:
            figure = curves.draw_running_mean(self._comparison, self._panels)
            yield self._picture("grad_phi_running_mean", figure)
        if {"x_mean", "y_mean"} <= set(self._logged):
            figure = curves.draw_trajectories(self._comparison, self._panels)
            yield self._picture("trajectories", figure)

    def _stepsizes(self) -> Iterator[Picture]:
        if "stepsize_x" in self._logged:
            yield self._picture("stepsizes", curves.draw_stepsizes(self._comparison, self._panels))
        few = len(self._first_runs) <= _MOST_PORTRAITS
        if few and (figure := portraits.draw_node_stepsizes(self._first_runs)):
            yield self._picture("node_stepsizes", figure)

    def _timelines(self) -> Iterator[Picture]:
        among_peers = [(label, run) for label, run in self._first_runs.items() if run.sites]
        for label, run in among_peers[:_MOST_PORTRAITS]:
            if figure := draw_timeline(run):
                caption = label if len(among_peers) > 1 else ""
                yield self._picture(f"timeline-{caption}", figure, caption)

    def _samples(self) -> Iterator[Picture]:
        found = [(label, run.last_samples()) for label, run in self._first_runs.items()]
        for label, path in [(label, path) for label, path in found if path][:_MOST_PORTRAITS]:
            caption = f"{label}, step {path.stem.removeprefix('step-').lstrip('0') or 0}"
            name, png = self._file_name(f"samples-{label}"), portraits.samples_png(path)
            yield Picture(name, "Samples", {"": png}, {"png": png}, caption)

    def _portraits(
        self, kind: str, field: str, draw: Callable[[RunFolder], Figure | None]
    ) -> Iterator[Picture]:
        """One picture for each distinct value of a field of run.json."""
        sharing: dict[Any, list[str]] = {}
        for label, run in self._first_runs.items():
            sharing.setdefault(repr(run.manifest.get(field)), []).append(label)
        for labels in list(sharing.values())[:_MOST_PORTRAITS]:
            if figure := draw(self._first_runs[labels[0]]):
                common = _common_parts(labels) if len(sharing) > 1 else ""
                yield self._picture(f"{kind}-{common}", figure, common)

    def _picture(self, name: str, figure: Figure, caption: str = "") -> Picture:
        files = style.figure_files(figure)
        return Picture(
            self._file_name(name), figure.get_suptitle(), {"": files["png"]}, files, caption
        )

    def _file_name(self, wish: str) -> str:
        """Safe on any file system, and not yet in use."""
        stem = re.sub(r"[^a-z0-9_.]+", "-", wish.lower())[:100].strip("-.") or "metric"
        name, count = stem, 1
        while name in self._taken:
            count += 1
            name = f"{stem}-{count}"
        self._taken.add(name)
        return name


def _users(names: list[str]) -> list[str]:
    return [name for name in names if name not in metrics.TITLES]


def _common_parts(labels: list[str]) -> str:
    """`ring`, from `dadast, ring` and `dtiada, ring`."""
    parts = [label.split(", ") for label in labels]
    return ", ".join(part for part in parts[0] if all(part in each for each in parts)) or labels[0]
