"""`dminimax peers`: whether this site's links work, and how fast they are."""

import argparse
import json
from typing import Any

from dminimax.errors import DminimaxError

_SLOW_ROUND_TRIP, _SLOW_BANDWIDTH = 0.005, 1e9  # seconds, and bits a second


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="the list of sites")
    parser.add_argument(
        "overrides",
        nargs="*",
        metavar="KEY=VALUE",
        help="key=FILE or node=NUMBER. With the other words of train, the jobs are compared too",
    )
    parser.add_argument(
        "--wait",
        type=float,
        default=0,
        metavar="SECONDS",
        help="keep trying, and answering the other sites' checks, for so long",
    )


def run(arguments: argparse.Namespace) -> None:
    from dminimax.cli.overrides import composed
    from dminimax.comm.mesh import checkup
    from dminimax.comm.mesh.addresses import short
    from dminimax.comm.mesh.roster import OPTIONS, Roster
    from dminimax.config.keys import key_of
    from dminimax.reporting.closing import aligned

    config = composed(words := arguments.overrides) | {"peers": arguments.file}
    roster = Roster.of(arguments.file, asks=False, **{key: config[key] for key in OPTIONS})
    assert roster is not None
    has_job = any(key_of(word) not in OPTIONS for word in words)
    ours = checkup.own_answer(roster, _job(config, words) if has_job else {})
    with checkup.answering(roster, ours) as obstacle:
        found = checkup.findings(roster, ours, arguments.wait)
    rows = [
        [
            f"{roster.listing[name] or '-'} {short(name) * bool(roster.register.keys)}",
            "" if each.round_trip is None else f"{1000 * each.round_trip:,.1f} ms",
            "" if each.bits_a_second is None else f"{each.bits_a_second / 1e6:,.0f} Mbit/s",
            "|",
        ]
        for name, each in found.items()
    ]
    for line, each in zip(aligned(rows), found.values(), strict=True):
        print(line.removesuffix("|") + each.words)
    if obstacle:
        print(f"Other sites' checks were not answered: {obstacle}.")
    if measured := [(e.round_trip, e.bits_a_second) for e in found.values() if e.round_trip]:
        is_slow = any(t > _SLOW_ROUND_TRIP or (b or 0) < _SLOW_BANDWIDTH for t, b in measured)
        print("Use links=slow." if is_slow else "These links are fast enough without links=slow.")
    if faults := sum(each.is_fault for each in found.values()):
        raise DminimaxError(f"{faults} of the {len(found) - 1} other sites cannot be joined")


def _job(config: dict[str, Any], words: list[str]) -> dict[str, dict[str, Any]]:
    from dminimax.config.description import Description
    from dminimax.config.recipe import Recipe

    kept = {key: value for key, value in config.items() if key not in ("report", "dry_run")}
    recipe = Recipe(kept | {"procs": config["procs_per_node"], "out": "."}, words, asks=False)
    return {"settings": json.loads(json.dumps(Description(recipe).between_sites()))}
