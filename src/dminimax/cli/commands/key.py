"""`dminimax key`: a site's own key."""

import argparse
import sys
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="it is never overwritten")
    parser.add_argument("--show", action="store_true", help="only print the fingerprint of FILE")


def run(arguments: argparse.Namespace) -> None:
    from dminimax.comm.mesh.identity import Identity

    file = Path(arguments.file).expanduser()
    if arguments.show:
        print(Identity.from_file(file).fingerprint)
        return
    fingerprint = Identity.create(file).fingerprint
    print(f"Wrote {file}, which must stay here. Send the others its fingerprint:", file=sys.stderr)
    print(fingerprint)
