"""The `dminimax` command."""

import argparse
import importlib
import os
import sys
from importlib.metadata import version

from dminimax.launch import exits
from dminimax.launch.environment import prepare_process

_COMMANDS = {
    "train": "train a problem on a network of nodes, or sweep with -m",
    "graph": "print a graph's degrees and spectral gap, or draw it",
    "report": "turn runs or a sweep into one HTML page, figures and tables",
    "evaluate": "measure a run's model on its own data, or on other data",
    "predict": "write a run's answers for a table, texts or a folder of images",
    "export": "write a run's averaged model for use without dminimax",
    "key": "make a site's key, and print its fingerprint",
    "peers": "try this site's links to the others, and say what is wrong",
}


def main() -> int:
    if exits.is_under_torchrun():
        exits.follow_launcher(os.getppid())
    prepare_process()
    with exits.reported():
        _dispatch(sys.argv[1:])
    return 0


def _dispatch(words: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="dminimax",
        description="Min-max training over a network with no server.",
        epilog="Each command has its own --help.",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        commands.add_parser(name, help=summary)
    name = parser.parse_args(words[:1]).command
    module = "trained" if name in ("evaluate", "predict", "export") else name
    command = importlib.import_module(f"dminimax.cli.commands.{module}")
    if name == "train":  # Hydra parses its own arguments
        command.run(words[1:])
        return
    parser = argparse.ArgumentParser(prog=f"dminimax {name}", description=_COMMANDS[name])
    command.add_arguments(parser)
    command.run(parser.parse_intermixed_args(words[1:]))


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        print(f"dminimax {version('dminimax')}")
        parser.exit()
