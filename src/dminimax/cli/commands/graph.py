"""`dminimax graph`: a graph's degrees and spectral gap, and its picture."""

import argparse

from dminimax.errors import DminimaxError

_MOST_DRAWN_LINKS = 50_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "overrides", nargs="*", metavar="KEY=VALUE", help="as for train: graph=torus nodes=16"
    )
    parser.add_argument("--draw", metavar="FILE", help="also draw it, as PNG, SVG or PDF")


def run(arguments: argparse.Namespace) -> None:
    from dminimax.cli.overrides import composed
    from dminimax.config.recipe import build_graph
    from dminimax.graphs.description import describe

    graph = build_graph(composed(arguments.overrides))
    print(describe(graph))
    if arguments.draw is not None:
        from dminimax.reporting.drawing import draw_graph

        if graph.most_edges > _MOST_DRAWN_LINKS:
            raise DminimaxError(f"--draw takes graphs of up to {_MOST_DRAWN_LINKS:,} links")
        try:
            draw_graph(graph.size, graph.edges(), graph.name).savefig(arguments.draw, dpi=150)
        except (OSError, ValueError) as error:
            raise DminimaxError(f"cannot draw to {arguments.draw}: {error}") from error
        print(f"Drawn to {arguments.draw}")
