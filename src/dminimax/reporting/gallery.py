"""Which pictures a set of runs gets, in which section and under which file name."""

import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from matplotlib.figure import Figure

from dminimax.errors import DminimaxError
from dminimax.reporting import curves, metrics, portraits, style
from dminimax.reporting.finals import draw_final, draw_trade_off
from dminimax.reporting.grouping import Comparison
from dminimax.reporting.run_folder import RunFolder

_MOST_PORTRAITS = 12


class Picture(NamedTuple):
    name: str  # of its files, without the suffix
    description: str
    versions: dict[str, bytes]  # a PNG for each horizontal axis, or one under ""
    caption: str = ""


class Gallery:
    """Draws them all: the page's `sections` by title, and the `files` by name."""

    def __init__(
        self, comparison: Comparison, *, against: str, panels: str | None, final: str | None
    ) -> None:
        self._comparison, self._panels, self.against = comparison, panels, against
        self._runs = [run for group in comparison.groups for run in group.runs]
        self._logged = metrics.metric_names(row for run in self._runs for row in run.metrics)
        self._first_runs = {comparison.label(group): group.runs[0] for group in comparison.groups}
        self.sections: dict[str, list[Picture]] = {}
        self.files: dict[str, bytes] = {}
        self.axes = [a for a, name in metrics.AXES.items() if a == "steps" or self._moves(name)]
        if against not in self.axes:
            axes = ", ".join(self.axes)
            raise DminimaxError(f"--against {against}: these runs logged none; choose from {axes}")
        network = [n for n in metrics.NETWORK if n != "skipped_gradients" or self._moves(n)]
        with style.theme():
            self._sweep(final)
            self._results()
            self._stepsizes()
            self._curves("Consensus", network)
            self._timelines()
            self._samples()
            self._portraits("graph", "graph", portraits.draw_run_graph)
            self._portraits("labels", "label_counts", portraits.draw_labels)
            # Last, so that a metric called "graph" takes no file name from our pictures.
            self._curves("Other metrics", [n for n in self._logged if n not in metrics.TITLES])

    def _moves(self, metric: str) -> bool:
        return any(row.get(metric) for run in self._runs for row in run.metrics)

    def _sweep(self, final: str | None) -> None:
        groups = self._comparison.groups
        if len({repr(group.settings.get("problem.slack")) for group in groups}) > 1:
            asked = {f"{group.settings.get('problem.constraint')}_difference" for group in groups}
            for gap in (gap for gap in metrics.DIFFERENCES if gap in asked):
                self._add("Sweep", f"trade-off-{gap}", draw_trade_off(self._comparison, gap))
        if final is not None:
            names = metrics.metric_names(run.summary for run in self._runs if run.summary)
            for metric in filter(metrics.is_result, names):
                figure = draw_final(self._comparison, self._panels, metric, final)
                self._add("Sweep", f"final-{metric}", figure)

    def _results(self) -> None:
        self._curves("Results", metrics.RESULTS)
        if (name := "grad_phi_running_mean") in self._logged:
            self._add("Results", name, curves.draw_running_mean(self._comparison, self._panels))
        if {"x_mean", "y_mean"} <= set(self._logged):
            figure = curves.draw_trajectories(self._comparison, self._panels)
            self._add("Results", "trajectories", figure)

    def _stepsizes(self) -> None:
        add = partial(self._add, "Stepsizes")
        if "stepsize_x" in self._logged:
            add("stepsizes", curves.draw_stepsizes(self._comparison, self._panels))
        if len(self._first_runs) <= _MOST_PORTRAITS:
            add("node_stepsizes", portraits.draw_node_stepsizes(self._first_runs))
        self._curves("Stepsizes", metrics.INCONSISTENCY)

    def _curves(self, section: str, names: Iterable[str]) -> None:
        for metric in (name for name in names if name in self._logged):
            draw = partial(curves.draw_metric, self._comparison, self._panels, metric)
            files = style.figure_files(draw(metrics.AXES[self.against]))
            others = [axis for axis in self.axes if axis != self.against]
            versions = {axis: style.figure_png(draw(metrics.AXES[axis])) for axis in others}
            versions[self.against] = files["png"]
            self._keep(section, Picture(metric, metrics.title(metric), versions), files)

    def _timelines(self) -> None:
        among_peers = [(label, run) for label, run in self._first_runs.items() if run.sites]
        for label, run in among_peers[:_MOST_PORTRAITS]:
            caption = label if len(among_peers) > 1 else ""
            self._add("Sites", f"timeline-{caption}", portraits.draw_timeline(run), caption)

    def _samples(self) -> None:
        found = [(label, run.last_samples()) for label, run in self._first_runs.items()]
        for label, path in [(label, path) for label, path in found if path][:_MOST_PORTRAITS]:
            caption = f"{label}, step {path.stem.removeprefix('step-').lstrip('0') or 0}"
            png = portraits.samples_png(path)
            picture = Picture(f"samples-{label}", "Samples", {"": png}, caption)
            self._keep("Samples", picture, {"png": png})

    def _portraits(self, kind: str, field: str, draw: Callable[[RunFolder], Figure | None]) -> None:
        """One picture for each distinct value of a field of run.json."""
        sharing: dict[str, list[str]] = {}
        for label, run in self._first_runs.items():
            sharing.setdefault(repr(run.manifest.get(field)), []).append(label)
        for labels in list(sharing.values())[:_MOST_PORTRAITS]:
            part = _common_parts(labels) if len(sharing) > 1 else ""
            self._add("Graph and data", f"{kind}-{part}", draw(self._first_runs[labels[0]]), part)

    def _add(self, section: str, name: str, figure: Figure | None, caption: str = "") -> None:
        if figure is not None:
            files = style.figure_files(figure)
            picture = Picture(name, figure.get_suptitle(), {"": files["png"]}, caption)
            self._keep(section, picture, files)

    def _keep(self, section: str, picture: Picture, files: dict[str, bytes]) -> None:
        """Under a name that is safe on any file system, and not yet in use."""
        stem = re.sub(r"[^a-z0-9_.]+", "-", picture.name.lower())[:100].strip("-.") or "metric"
        name, count = stem, 1
        while f"{name}.png" in self.files:
            count += 1
            name = f"{stem}-{count}"
        self.files |= {f"{name}.{suffix}": content for suffix, content in files.items()}
        self.sections.setdefault(section, []).append(picture._replace(name=name))


def _common_parts(labels: list[str]) -> str:
    """`ring`, from `dadast, ring` and `dtiada, ring`."""
    parts = [label.split(", ") for label in labels]
    return ", ".join(part for part in parts[0] if all(part in each for each in parts)) or labels[0]
