"""`dminimax predict`: a run's answers for a table, texts or a folder of images."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="RUN_DIR")
    parser.add_argument("file", metavar="FILE", help="a table, or a folder of images")
    parser.add_argument(
        "overrides", nargs="*", metavar="KEY=VALUE", help="as for train: data.encoding=latin-1"
    )
    parser.add_argument("--out", metavar="FILE.csv", help="(default: the standard output)")
    parser.add_argument(
        "--keep", action="append", default=[], metavar="COLUMN", help="copy it, such as an id"
    )
    parser.add_argument(
        "--model",
        choices=["best", "last", "local"],
        help="(default: the best, if the run kept one)",
    )


def run(arguments: argparse.Namespace) -> None:
    from dminimax.cli.overrides import composed
    from dminimax.trained.model import TrainedModel
    from dminimax.trained.prediction import write_predictions

    words = arguments.overrides
    model = TrainedModel(arguments.folder, arguments.model, composed(words), words)
    write_predictions(model, words, arguments.file, arguments.keep, arguments.out)
