"""`dminimax export`: a run's averaged model, as a state dict that needs torch alone."""

import argparse
from pathlib import Path

from dminimax.errors import DminimaxError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="RUN_DIR")
    parser.add_argument("--player", choices=["x", "y"], default="x", help="(default: x)")
    parser.add_argument("--out", metavar="FILE", help="(default: x.pt or y.pt in the run's folder)")


def run(arguments: argparse.Namespace) -> None:
    from dminimax.reporting.run_folder import read_run
    from dminimax.runs.storage import deserialize, read_whole, serialize, write_whole

    found = read_run(arguments.folder)
    source = found.folder / "model.pt"
    if not source.is_file():
        raise DminimaxError(f"{found.folder} has no model.pt: it ended before its first checkpoint")
    players = deserialize(read_whole(source), source)
    state = players.get(arguments.player) if isinstance(players, dict) else None
    if not isinstance(state, dict) or not state:
        raise DminimaxError(f"{source} holds no player {arguments.player}")
    out = Path(arguments.out or found.folder / f"{arguments.player}.pt").expanduser()
    if arguments.out is not None and out.exists():
        raise DminimaxError(f"{out} exists already; remove it, or choose another --out")
    write_whole(out, serialize(state))
    print(f"Exported {arguments.player} to {out}")
    if found.summary is None:
        print("The run has not finished: this is the model of its last checkpoint.")
    if found.manifest.get("standardisation"):
        print(f"Inputs are (value - mean) / scale; see {found.folder / 'run.json'}.")
