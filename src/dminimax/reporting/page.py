"""The report: one page that needs nothing beside it, and its pictures as files."""

import base64
import io
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
from PIL import Image

from dminimax.errors import DminimaxError
from dminimax.reporting import table_files, tables
from dminimax.reporting.curves import group_colours
from dminimax.reporting.gallery import Gallery
from dminimax.reporting.grouping import compare
from dminimax.reporting.run_folder import RunFolder, find_runs
from dminimax.reporting.site_tables import SiteTable, site_tables
from dminimax.reporting.sites import join_sites

_MOST_PANELS = 24


def report(
    folders: Sequence[str | Path],
    out: str | None = None,
    against: str = "steps",
    panels: str | None = None,
    final: str | None = None,
) -> None:
    """Write `index.html`, the figures and the table, of every run below these folders."""
    runs = join_sites(find_runs(folders))
    folder = Path(str(Path(folders[0], "report") if out is None else out)).expanduser()
    if out is None and folder.is_symlink():  # someone else's folder must not choose where we write
        raise DminimaxError(f"{folder} is a link; name the report's folder with --out")
    comparison = compare(runs, [key for key in (panels, final) if key is not None])
    if (count := len(comparison.split(panels))) > _MOST_PANELS:
        raise DminimaxError(f"--panels {panels} gives {count} panels; the limit is {_MOST_PANELS}")
    gallery = Gallery(comparison, against=against, panels=panels, final=final)
    columns, rows = tables.final_table(comparison)
    shared, differing = tables.settings_tables(comparison)
    page = _render(
        runs=runs,
        gains=_gains(runs[:_MOST_PANELS]),
        groups=comparison.groups,
        colours=list(group_colours(comparison, panels).values()),
        columns=columns,
        rows=rows,
        shared=shared,
        differing=differing,
        gallery=gallery,
    )
    files = gallery.files | {
        "final.csv": table_files.as_csv(comparison),
        "final.tex": table_files.as_latex(comparison),
        "index.html": page.encode(errors="replace"),
    }
    _write(folder, files)
    unfinished = sum(run.summary is None for run in runs)
    note = f", {unfinished} unfinished or diverged" if unfinished else ""
    print(f"Reported {len(runs)} run{'s' * (len(runs) > 1)}{note}: {folder / 'index.html'}")


def _gains(runs: Sequence[RunFolder]) -> list[tuple[Path, SiteTable]]:
    found = []
    for site in (site for run in runs for site in run.sites or [run]):
        for table in site.read_site_tables():
            with site.reading("sites", "a table"):
                found += [(site.folder, each) for each in site_tables(table)]
    return found


def _render(**content: Any) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["base64"] = lambda png: base64.b64encode(png).decode()
    environment.filters["pixels_wide"] = lambda png: Image.open(io.BytesIO(png)).width
    template = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    return environment.from_string(template).render(content)


def _write(out: Path, files: dict[str, bytes]) -> None:
    try:
        out.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (out / name).unlink(missing_ok=True)  # never write through a link
            (out / name).write_bytes(content)
    except OSError as error:
        raise DminimaxError(f"{out} cannot be written ({error}); choose another --out") from error
