"""`dminimax export`: a run's averaged model, in a form that needs no dminimax."""

import argparse

from dminimax.errors import DminimaxError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="RUN_DIR")
    parser.add_argument("overrides", nargs="*", metavar="node=NUMBER", help="with --model local")
    parser.add_argument("--player", choices=["x", "y"], default="x", help="(default: x)")
    parser.add_argument(
        "--format",
        dest="form",
        choices=["pt", "safetensors", "pretrained", "peft", "onnx"],
        help="a state dict in one of two formats, a folder for from_pretrained, a LoRA adapter, or "
        "a graph with the preprocessing (default: as --out ends, or else pt)",
    )
    parser.add_argument(
        "--model",
        choices=["best", "last", "local"],
        help="(default: the best, if the run kept one)",
    )
    parser.add_argument("--out", metavar="PATH", help="(default: in the run's folder, as x.pt)")


def run(arguments: argparse.Namespace) -> None:
    from dminimax.cli.overrides import composed
    from dminimax.trained.exporting import export
    from dminimax.trained.model import TrainedModel

    words = arguments.overrides
    for word in (word for word in words if not word.startswith("node=")):
        raise DminimaxError(f"{word} has no effect on an export")
    model = TrainedModel(arguments.folder, arguments.model, composed(words), words)
    export(model, arguments.player, arguments.form, arguments.out)
