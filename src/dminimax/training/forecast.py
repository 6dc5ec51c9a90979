"""What a job will take, found by rehearsing a few steps of one node with no network."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from dminimax.graphs.description import describe
from dminimax.methods.engine import Engine
from dminimax.methods.workspace import Unshared
from dminimax.network.lanes import make_lanes
from dminimax.network.placement import Placement
from dminimax.network.processes import Processes
from dminimax.network.transport import GlooTransfer, Transport
from dminimax.player import Player
from dminimax.training.hosting import Host
from dminimax.training.job import Job

_MOST_LISTED = 64
_MOST_CLASS_COLUMNS = 20
_REHEARSED_STEPS = 2
_SAMPLED_ROUNDS = 64


def forecast(job: Job, processes: Processes) -> str:
    sections = [
        _placement(job, processes),
        describe(job.graph),
        _labels(job),
        _costs(job, processes),
    ]
    return "\n\n".join(section for section in sections if section)


def _placement(job: Job, processes: Processes) -> str:
    placement = Placement(job.graph.size, job.config["procs"])
    lines = [f"{job.method.name}: {placement.nodes} nodes on {placement.procs} process(es)"]
    for rank in range(min(placement.procs, _MOST_LISTED)):
        host = processes.hosts[rank % processes.count]
        lines.append(f"  rank {rank}: {placement.name(rank)}, on {host} ({job.device.type})")
    return "\n".join(lines + _more(placement.procs, "ranks"))


def _labels(job: Job) -> str:
    if job.shards is None:
        return ""
    names = [name[:10] for name in job.shards.class_names[:_MOST_CLASS_COLUMNS]]
    rows = [["node", "samples", *names]]
    for node, counts in enumerate(job.shards.label_counts[:_MOST_LISTED]):
        rows.append([str(cell) for cell in (node, sum(counts), *counts[:_MOST_CLASS_COLUMNS])])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  " + "  ".join(map(str.rjust, row, widths)) for row in rows]
    classes = len(job.shards.class_names)
    title = "Label histograms" + f" (the first {len(names)} of {classes} classes)" * (
        classes > len(names)
    )
    return "\n".join([title, *lines, *_more(job.graph.size, "nodes")])


def _costs(job: Job, processes: Processes) -> str:
    gossip = _CountingGossip(job.gossip, partial(GlooTransfer, processes))
    engine, activations = _rehearse(job, gossip)
    graph, players = job.graph, engine.workspace.players.values()
    rounds = min(graph.period or _SAMPLED_ROUNDS, _SAMPLED_ROUNDS)
    degree = sum(len(graph.links(r).senders) for r in range(rounds)) / rounds / graph.size
    per_link = (
        engine.workspace.bytes_sent() * job.gossip["gossip_rounds"] / job.gossip["local_steps"]
    )
    memory = {
        "parameters and gradients": 2 * sum(player.rows.nbytes for player in players),
        "the method's state": sum(tensor.nbytes for tensor in engine.workspace.rows().values()),
        "message buffers": gossip.message_bytes * graph.max_in_degree,
        "activations": activations,
    }
    return "\n".join(
        [
            "For each node",
            f"  parameters: {' + '.join(f'{player.size:,}' for player in players)} (x + y)",
            f"  bytes sent a step: {degree * per_link / _REHEARSED_STEPS:,.0f}",
            f"  memory a step: about {_size(sum(memory.values()))}, beside data and torch",
            *(f"    {name}: {_size(count)}" for name, count in memory.items()),
        ]
    )


def _rehearse(job: Job, gossip: "_CountingGossip") -> tuple[Engine, int]:
    """Also the most bytes that autograd kept for one backward pass."""
    host = Host(replace(job, settings=replace(job.settings, loader_workers=0)))
    (parameters,) = host.parameters.values()
    players = {
        name: Player(name, [tensors], (tensors or parameters["x"])[0], stacked=False)
        for name, tensors in parameters.items()
    }
    engine = Engine(job.method, players, gossip, None)
    own = {player.rows.untyped_storage().data_ptr() for player in players.values()}
    totals = []

    def closure() -> None:
        kept: dict[int, int] = {}

        def count(tensor: Tensor) -> Tensor:
            kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
            host.backward(engine.oracle.request.players, same_sample=False)
        totals.append(sum(size for address, size in kept.items() if address not in own))

    with torch.no_grad():
        for _ in range(_REHEARSED_STEPS):
            engine.step({"x": 0.0, "y": 0.0}, closure)
    return engine, max(totals)


class _CountingChannel(Unshared):
    def __init__(self, tensor: Tensor, blocks: Sequence[slice], size: int, every: int) -> None:
        super().__init__(tensor, blocks)
        self.size, self.moves, self.bytes_sent = size, 0, 0.0
        self.state: dict[str, Tensor] = {}
        self._every = every

    def finish(self) -> None:
        self.bytes_sent += self.size / self._every


class _CountingGossip:
    """Stands in for the network, and counts what one link would carry."""

    def __init__(self, options: dict[str, Any], transport: Transport) -> None:
        self.message_bytes = 0
        self._wire, self._overlap, self._transport = options["wire"], options["overlap"], transport

    def channel(
        self, tensor: Tensor, blocks: Sequence[slice], kind: str, *, every: int = 1, **_: Any
    ) -> Any:
        lanes, state = make_lanes(tensor, blocks, kind, self._wire, self._transport)
        channel = _CountingChannel(tensor, blocks, sum(lane.row_bytes for lane in lanes), every)
        channel.state = state | ({"outgoing": tensor} if self._overlap and kind == "player" else {})
        self.message_bytes += channel.size
        return channel


def _more(count: int, what: str) -> list[str]:
    return [f"  and {count - _MOST_LISTED} more {what}"] if count > _MOST_LISTED else []


def _size(count: float) -> str:
    return tqdm.format_sizeof(count, "B")
