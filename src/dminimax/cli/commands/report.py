"""`dminimax report`: one HTML page and PNGs from runs or a sweep."""

import argparse
from pathlib import Path

from dminimax.errors import DminimaxError

AXES = ("steps", "gradient_calls", "bytes", "time")
OPTIONS = ("out", "against", "panels", "final")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folders", nargs="+", metavar="RUN_OR_SWEEP_DIR", help="every run below these is reported"
    )
    parser.add_argument(
        "--out", metavar="DIR", help="where to write (default: report/ in the first folder)"
    )
    parser.add_argument(
        "--against",
        choices=AXES,
        default="steps",
        help="the horizontal axis of the PNGs; the page has all four (default: steps)",
    )
    parser.add_argument(
        "--panels", metavar="KEY", help="a panel for each value of a config key, such as graph"
    )
    parser.add_argument(
        "--final", metavar="KEY", help="plot final metrics against a key, such as method.lr_x"
    )


def run(arguments: argparse.Namespace) -> None:
    from dminimax.reporting.page import write_report
    from dminimax.reporting.run_folder import find_runs

    runs = find_runs(arguments.folders)
    page = write_report(
        runs,
        _destination(arguments),
        against=arguments.against,
        panels=arguments.panels,
        final=arguments.final,
    )
    unfinished = sum(found.summary is None for found in runs)
    note = f", {unfinished} unfinished or diverged" if unfinished else ""
    print(f"Reported {len(runs)} run{'s' * (len(runs) > 1)}{note}: {page}")


def run_after_training(folder: Path, options: dict[str, object]) -> None:
    """For the config's `report` key, which holds this command's options."""
    parser = argparse.ArgumentParser()
    add_arguments(parser)
    flags = [f"--{key}={value}" for key, value in options.items() if value is not None]
    run(parser.parse_args([str(folder), *flags]))


def _destination(arguments: argparse.Namespace) -> Path:
    if arguments.out is not None:
        return Path(arguments.out).expanduser()
    out = Path(arguments.folders[0]).expanduser() / "report"
    if out.is_symlink():  # a folder from someone else must not choose where we write
        raise DminimaxError(f"{out} is a link; name the report's folder with --out")
    return out
