"""How the bytes and the hops of a sum grow with the number of nodes, from the real routes."""

import copy

import numpy as np
import torch

import dminimax as dm
from benchmarks.tables import print_table
from benchmarks.workload import Workload, draw, noise
from dminimax.comm.routes import route_over

_STEPS = 8


def main() -> None:
    exact, size = _bytes_a_step(), _bytes_a_step(links="slow")  # two nodes send a sum once each
    print_table([_row(nodes, size, exact) for nodes in (2, 4, 8, 16, 32, 64)])


def _bytes_a_step(**options: str) -> float:
    models, data = [first := Workload(), copy.deepcopy(first)], noise()
    network = dm.Network(dm.graphs.one_peer(2), **options)
    players = ([getattr(model, player) for model in models] for player in "xy")
    optimizer, sent = dm.Minimax.for_nodes(*players, dm.methods.adamw(), network), []
    for _ in range(2):  # the first steps also find the scale
        for _ in range(_STEPS):
            optimizer.zero_grad()
            torch.stack([model(draw(data)) for model in models]).sum().backward()
            optimizer.step()
        sent.append(optimizer.metrics()["bytes_sent"])
    return (sent[1] - sent[0]) / _STEPS


def _row(nodes: int, size: float, exact: float) -> dict[str, object]:
    pairs, words = np.array(dm.graphs.one_peer(nodes).edges()), round(size / 8)
    ways = [route_over(pairs, seat).of_sum(words) for seat in range(nodes)]
    most = max(
        8 * width * sum(len(shares) for hop in hops for _, shares in hop.sends)
        for hops, width in ways
    )
    return {
        "nodes": nodes,
        "hops": len(ways[0][0]),
        "kB from the busiest node": f"{most / 1e3:.0f}",
        "of exact adamw": f"1/{exact / most:.0f}",
    }


if __name__ == "__main__":
    main()
