"""A graph in a few lines, for `dminimax graph` and dry runs."""

import math

import numpy as np

from dminimax.graphs.graph import Graph


def describe(graph: Graph) -> str:
    rounds = [graph.links(round) for round in range(graph.period or 8)]
    rough = "about " if graph.period is None else ""
    each_round = "" if graph.period == 1 else " a round"
    over = "" if graph.span == 1 else f", over {graph.span} rounds"
    links = np.mean([len(links.weights) for links in rounds])
    receivers = [links.receivers for links in rounds]
    senders = [links.senders for links in rounds]
    rows = {
        "graph": f"{graph.name} ({_rhythm(graph)})",
        "nodes": f"{graph.size:,}",
        "links": f"{rough}{links:,.0f}{each_round}, counting each direction",
        "in-degree": _degrees(graph, receivers, graph.max_in_degree) + each_round,
        "out-degree": _degrees(graph, senders, graph.max_out_degree) + each_round,
        "‖W − J‖₂": rough + _below_one(math.sqrt(graph.rho)),
        "ρ_W": f"{rough}{_below_one(graph.rho)} (the norm squared{over})",
        "spectral gap": f"{rough}{graph.spectral_gap:#.4g}",
    }
    if graph.labels:
        shown = [f"{node} is {label!r}" for node, label in enumerate(graph.labels[:12])]
        rows["labels"] = ", ".join(shown) + ", …" * (graph.size > len(shown))
    return "\n".join(f"{label:<14}{value}" for label, value in rows.items())


def _rhythm(graph: Graph) -> str:
    if graph.period is None:
        return "drawn afresh each round"
    return "static" if graph.period == 1 else f"a cycle of {graph.period} rounds"


def _degrees(graph: Graph, ends: list[np.ndarray], most: int) -> str:
    if graph.period is None:
        return f"at most {most:,}"
    fewest = min(np.bincount(nodes, minlength=graph.size).min() for nodes in ends)
    return f"{most:,}" if fewest == most else f"{fewest:,} to {most:,}"


def _below_one(value: float) -> str:
    """Four decimals, or as many as show how a slow graph differs from one that never mixes."""
    decimals = 1 - math.floor(math.log10(max(1 - value, 1e-14)))
    return f"{value:.{max(decimals, 4)}f}"
