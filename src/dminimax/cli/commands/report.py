"""`dminimax report`: one HTML page, figures and tables from runs or a sweep."""

import argparse

from dminimax.config.keys import REPORT_AXES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folders", nargs="+", metavar="RUN_OR_SWEEP_DIR", help="every run below these is reported"
    )
    parser.add_argument(
        "--out", metavar="DIR", help="where to write (default: report/ in the first folder)"
    )
    parser.add_argument(
        "--against",
        choices=REPORT_AXES,
        default="steps",
        help="the horizontal axis of the figures' files; the page has all four (default: steps)",
    )
    parser.add_argument(
        "--panels", metavar="KEY", help="a panel for each value of a config key, such as graph"
    )
    parser.add_argument(
        "--final", metavar="KEY", help="plot final metrics against a key, such as method.lr_x"
    )


def run(arguments: argparse.Namespace) -> None:
    from dminimax.reporting.page import report

    report(**vars(arguments))
