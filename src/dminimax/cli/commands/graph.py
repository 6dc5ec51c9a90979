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
    import hydra

    from dminimax.cli.config.composed import CONF, plain, readable_errors
    from dminimax.cli.config.overrides import for_hydra
    from dminimax.cli.config.recipe import build_graph
    from dminimax.graphs.description import describe

    with readable_errors(), hydra.initialize_config_dir(str(CONF), version_base="1.3"):
        config = plain(hydra.compose("config", [*map(for_hydra, arguments.overrides)]))
    graph = build_graph(config)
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
