"""`dminimax evaluate`, `predict` and `export`, which use a run's model."""

import argparse

from dminimax.errors import DminimaxError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(command=(command := parser.prog.removeprefix("dminimax ")))
    add = parser.add_argument
    add("folder", metavar="RUN_DIR")
    models = ["best", "last", "local"]
    add("--model", choices=models, help="(default: the best, if the run kept one)")
    if command == "evaluate":
        add("overrides", nargs="*", metavar="KEY=VALUE", help="as for train: data.path=new.csv")
        splits = ["test", "validation", "train"]
        add("--split", choices=splits, help="of the run's data (default: test)")
    elif command == "predict":
        add("file", metavar="FILE", help="a table, or a folder of images")
        add("overrides", nargs="*", metavar="KEY=VALUE", help="as for train: data.encoding=latin-1")
        add("--out", metavar="FILE.csv", help="(default: the standard output)")
        add("--keep", action="append", default=[], metavar="COLUMN", help="copy it, such as an id")
    else:
        add("overrides", nargs="*", metavar="node=NUMBER", help="with --model local")
        add("--player", choices=["x", "y"], default="x", help="(default: x)")
        add(
            "--format",
            choices=["pt", "safetensors", "pretrained", "peft", "onnx"],
            help="a state dict in one of two formats, a folder for from_pretrained, a LoRA "
            "adapter, or a graph with the preprocessing (default: as --out ends, or else pt)",
        )
        add("--out", metavar="PATH", help="(default: in the run's folder, as x.pt)")


def run(arguments: argparse.Namespace) -> None:
    from dminimax.cli.overrides import composed
    from dminimax.trained import evaluation, exporting, prediction
    from dminimax.trained.model import TrainedModel

    command, words = arguments.command, arguments.overrides
    for word in words:
        if command == "export" and not word.startswith("node="):
            raise DminimaxError(f"{word} has no effect on an export")
    inherits = ("data", "partition") if command == "evaluate" else ()
    model = TrainedModel(arguments.folder, arguments.model, composed(words), words, inherits)
    if command == "evaluate":
        evaluation.evaluate(model, arguments.split)
    elif command == "predict":
        prediction.write_predictions(model, arguments.file, arguments.keep, arguments.out)
    else:
        exporting.export(model, arguments.player, arguments.format, arguments.out)
