"""The look that all figures share, and their conversion to small PNGs."""

import io
import math
import statistics
import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_hex, to_rgb
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from PIL import Image

INK, MUTED, BLUE = "#1e293b", "#64748b", "#2563b0"
_DPI = 150
_PALETTE = (BLUE, "#e0662b", "#1a9a77", "#b5479b", "#d4a017", "#4db3e0", "#8a5a3c", MUTED)
_MOST_LEGEND_ENTRIES = 36
_MOST_PANELS_IN_A_ROW = 4
# A curve has run away, and may leave the frame, if it is both huge and far above the typical one.
_RUNAWAY_SIZE, _RUNAWAY_RATIO = 1e6, 1e3
_THEME: dict[Any, Any] = {
    "axes.axisbelow": True,
    "axes.edgecolor": "#cbd5e1",
    "axes.formatter.limits": (-4, 6),
    "axes.grid": True,
    "axes.labelcolor": MUTED,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 9.5,
    "font.size": 9,
    "grid.color": "#edf1f5",
    "legend.fontsize": 8.5,
    "legend.frameon": False,
    "lines.linewidth": 1.6,
    "text.color": INK,
    "xtick.color": "#cbd5e1",
    "xtick.labelcolor": MUTED,
    "ytick.color": "#cbd5e1",
    "ytick.labelcolor": MUTED,
}


@contextmanager
def theme() -> Iterator[None]:
    """Also shuts out any matplotlibrc, which may have come with the run folder."""
    with matplotlib.style.context(["default", _THEME]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def plain(text: str, width: int = 60) -> str:
    """The user's text, cut to fit, in a form that matplotlib does not read as mathematics."""
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    if len(text) > width:
        text = f"{text[: width // 2]}…{text[1 - width // 2 :]}"
    return text.replace("$", r"\$")


def colours(labels: Sequence[str]) -> dict[str, str]:
    """A hue for each label; among many, a hue for each first word and shades within it."""
    labels = list(dict.fromkeys(labels))
    families: dict[str, list[str]] = {}
    for label in labels:
        family = label if len(labels) <= len(_PALETTE) else label.split(",")[0].split("=")[0]
        families.setdefault(family, []).append(label)
    return {
        label: _shade(_PALETTE[hue % len(_PALETTE)], place, len(members))
        for hue, members in enumerate(families.values())
        for place, label in enumerate(members)
    }


def _shade(colour: str, place: int, count: int) -> str:
    light = np.linspace(0.65, -0.45, count)[place] if count > 1 else 0
    red, green, blue = np.array(to_rgb(colour)) * (1 - abs(light)) + max(light, 0)
    return to_hex((red, green, blue))


def canvas(
    title: str, panels: Sequence[str], *, share_x: bool = False
) -> tuple[Figure, list[Axes]]:
    """Side-by-side panels on one vertical scale."""
    rows = math.ceil(len(panels) / _MOST_PANELS_IN_A_ROW)
    columns = math.ceil(len(panels) / rows)
    size = (max(4.8, 0.7 + 2.8 * columns), 0.4 + 2.6 * rows)
    figure = Figure(figsize=size, layout="constrained")
    figure.suptitle(plain(title, 50), x=0.1 / size[0], ha="left", fontsize=10.5, weight="bold")
    grid = list(figure.subplots(rows, columns, sharex=share_x, sharey=True, squeeze=False).flat)
    for axes, name in zip(grid, panels, strict=False):
        axes.set_title(plain(name, 36))
        axes.locator_params(nbins=6, steps=[1, 2, 5, 10])
    for axes in grid[len(panels) :]:
        axes.remove()
    return figure, grid[: len(panels)]


def add_legend(figure: Figure, entries: Mapping[str, Mapping[str, Any]]) -> None:
    """Below the panels, in as many columns as fit. The figure grows to hold it."""
    if not 0 < len(entries) <= _MOST_LEGEND_ENTRIES:
        return
    names = [textwrap.fill(plain(name, 110), 56) for name in entries]
    width, height = figure.get_size_inches()
    inches = [0.5 + 0.066 * len(name) for name in names]
    rows = next((rows for rows in range(1, len(names)) if _width(inches, rows) < width), len(names))
    figure.set_size_inches(width, height + 0.19 * (rows + "".join(names).count("\n")))
    handles = [Line2D([], [], **look) for look in entries.values()]
    columns = math.ceil(len(names) / rows)
    figure.legend(handles, names, loc="outside lower center", ncols=columns, columnspacing=1.3)


def _width(entries: list[float], rows: int) -> float:
    return sum(max(entries[first : first + rows]) for first in range(0, len(entries), rows))


def spans_decades(values: np.ndarray, decades: float) -> bool:
    positive = values[values > 0]
    return bool(len(positive) and values.min() >= 0 and np.ptp(np.log10(positive)) >= decades)


def fit_vertical(axes: Axes, curves: Sequence[np.ndarray], *, squared: bool) -> None:
    """Choose the scale and the frame. A `squared` norm takes a logarithmic scale sooner."""
    curves = _without_runaways(curves)
    values = np.concatenate(curves)
    if not spans_decades(values, 0.5 if squared else 3):
        axes.set_ylim(frame(curves))
        return
    low, high = np.log10([values[values > 0].min(), values.max()])
    margin = 0.05 * (high - low)
    if all(curve.any() for curve in curves):
        axes.set_yscale("log")
        axes.set_ylim(10 ** max(low - margin, -300), 10 ** (high + margin))
    else:  # a curve that is exactly zero would vanish from a logarithmic axis
        least = 10 ** max(math.floor(low), -100)
        axes.set_yscale("symlog", linthresh=least, linscale=max(1, 2 * margin))
        axes.set_ylim(-0.3 * least, 10 ** (high + margin))
        axes.locator_params(axis="y", numticks=7)


def frame(curves: Sequence[np.ndarray]) -> tuple[float, float]:
    """Linear limits that hold every curve but those which ran away."""
    values = np.concatenate(_without_runaways(curves))
    low, high = values.min(), values.max()
    margin = max(0.06 * (high - low), 1e-6 * abs(high)) or 1
    return low - margin, high + margin


def _without_runaways(curves: Sequence[np.ndarray]) -> list[np.ndarray]:
    sizes = [np.abs(curve).max() for curve in curves]
    largest = max(_RUNAWAY_SIZE, _RUNAWAY_RATIO * statistics.median_low(sizes))
    return [curve for curve, size in zip(curves, sizes, strict=True) if size <= largest]


def figure_png(figure: Figure) -> bytes:
    """A palette of 256 colours looks the same in a much smaller file."""
    figure.set_dpi(_DPI)
    pixels, size = FigureCanvasAgg(figure).print_to_buffer()
    image = Image.frombytes("RGBA", size, pixels).convert("RGB")
    return image_png(image.quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE))


def figure_files(figure: Figure) -> dict[str, bytes]:
    """By suffix. The PDF's fonts are TrueType, which publishers ask for."""
    files = {"png": figure_png(figure)}
    figure.set_layout_engine("none")  # it is laid out now, and that takes most of the time
    with matplotlib.rc_context({"pdf.fonttype": 42}):
        for suffix in ("pdf", "svg"):
            figure.savefig(buffer := io.BytesIO(), format=suffix)
            files[suffix] = buffer.getvalue()
    return files


def image_png(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "PNG")
    return buffer.getvalue()
