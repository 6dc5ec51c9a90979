"""`dminimax evaluate`: a run's model, measured on its own data or on other data."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="RUN_DIR")
    parser.add_argument(
        "overrides", nargs="*", metavar="KEY=VALUE", help="as for train: data.path=new.csv"
    )
    parser.add_argument(
        "--model",
        choices=["best", "last", "local"],
        help="(default: the best, if the run kept one)",
    )
    parser.add_argument(
        "--split", choices=["test", "validation", "train"], help="of the run's data (default: test)"
    )


def run(arguments: argparse.Namespace) -> None:
    from dminimax.cli.overrides import composed
    from dminimax.trained.evaluation import evaluate
    from dminimax.trained.model import TrainedModel

    words, inherits = arguments.overrides, ("data", "partition")
    model = TrainedModel(arguments.folder, arguments.model, composed(words), words, inherits)
    evaluate(model, words, arguments.split)
