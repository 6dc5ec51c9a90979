"""The dry run: what a job will take, found by rehearsing a few steps of one node."""

from dataclasses import replace

import torch
from torch import Tensor
from tqdm import tqdm

from dminimax.comm.placement import Placement
from dminimax.comm.processes import Processes
from dminimax.gossip.options import GossipOptions
from dminimax.gossip.rehearsal import Rehearsal
from dminimax.graphs import Graph
from dminimax.graphs.description import describe
from dminimax.optim.executor import Executor
from dminimax.optim.mean_gradient import sums_gradients
from dminimax.training.hosted import HostedProblems
from dminimax.training.job import Job

_MOST_LISTED = 64
_MOST_CLASS_COLUMNS = 20
_REHEARSED_STEPS = 2
_SAMPLED_ROUNDS = 64


def describe_job(job: Job, processes: Processes) -> str:
    sections = [
        _placement(job, processes),
        describe(job.graph),
        _labels(job),
        _costs(job),
    ]
    return "\n\n".join(section for section in sections if section)


def _placement(job: Job, processes: Processes) -> str:
    placement = Placement(
        job.graph.size, job.config["procs"], job.settings.procs_per_node, job.config["node"]
    )
    lines = [f"{job.method.name}: {placement.nodes} nodes on {placement.procs} process(es)"]
    for rank in range(min(placement.procs, _MOST_LISTED)):
        host = processes.hosts[rank % processes.count]
        lines.append(f"  rank {rank}: {placement.name(rank)}, on {host} ({job.device.type})")
    return "\n".join(lines + _more(placement.procs, "ranks"))


def _labels(job: Job) -> str:
    if job.shards is None:
        return ""
    names = [name[:10] for name in job.shards.encoding.class_names[:_MOST_CLASS_COLUMNS]]
    rows = [["node", "samples", *names]]
    for node, own in list(job.shards.counts.items())[:_MOST_LISTED]:
        counts = own["labels"]
        rows.append([str(cell) for cell in (node, sum(counts), *counts[:_MOST_CLASS_COLUMNS])])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  " + "  ".join(map(str.rjust, row, widths)) for row in rows]
    classes = len(job.shards.encoding.class_names)
    title = "Label histograms" + f" (the first {len(names)} of {classes} classes)" * (
        classes > len(names)
    )
    return "\n".join([title, *lines, *_more(len(job.shards.counts), "nodes")])


def _costs(job: Job) -> str:
    options = GossipOptions(**job.config["network"])
    is_summed = job.graph.size > 1 and sums_gradients(job.method, options, job.graph)
    is_averaged = job.graph.averages_gradients or is_summed
    gossip = Rehearsal(options, job.graph, is_averaged=is_averaged)
    executor, activations = _rehearse(job, gossip)
    players = executor.model.players.values()
    model_bytes = sum(player.rows.nbytes for player in players)
    if is_averaged:
        passes = sum(p.rows.nbytes * executor.state.counters[f"updates_{p.name}"] for p in players)
        sent, buffers = 2 * (1 - 1 / job.graph.size) * passes, model_bytes
    elif gossip.options.rank:
        sent, buffers = gossip.bytes_summed(), model_bytes
    else:
        sent = _mean_degree(job.graph) * gossip.bytes_on_a_link()
        buffers = job.graph.max_in_degree * sum(channel.row_bytes for channel, _ in gossip.made)
    inner = [each.local_states()[0] for each in executor.torch_runners.values()]
    state = [value for own in inner for entry in own for value in entry.values()]
    state += executor.state.tensors.values()
    memory = {
        "parameters and gradients": 2 * model_bytes,
        "the method's state": sum(value.nbytes for value in state if isinstance(value, Tensor)),
        "message buffers": buffers,
        "activations": activations,
    }
    chosen = gossip.options.model_dump(exclude_defaults=True)
    return "\n".join(
        [
            "For each node",
            f"  parameters: {' + '.join(f'{player.size:,}' for player in players)} (x + y)",
            *(f"  network.{key}: {value}" for key, value in chosen.items()),
            f"  bytes sent a step: {sent / _REHEARSED_STEPS:,.0f}",
            f"  memory a step: about {_size(sum(memory.values()))}, beside data and torch",
            *(f"    {name}: {_size(count)}" for name, count in memory.items()),
        ]
    )


def _mean_degree(graph: Graph) -> float:
    rounds = min(graph.period or _SAMPLED_ROUNDS, _SAMPLED_ROUNDS)
    return sum(len(graph.links(r).senders) for r in range(rounds)) / rounds / graph.size


def _rehearse(job: Job, gossip: Rehearsal) -> tuple[Executor, int]:
    """Also the most bytes that autograd kept for one backward pass."""
    nodes = HostedProblems(
        replace(job, settings=job.settings.model_copy(update={"loader_workers": 0}))
    )
    with torch.no_grad():
        engine = nodes.make_engine(job.network)
    for group in engine.param_groups:
        group["lr"] = 1e-30
    totals: list[int] = []

    def closure() -> None:
        kept: dict[int, int] = {}

        def count(tensor: Tensor) -> Tensor:
            kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
            nodes.backward(executor.oracle.request.players, same_sample=False)
        own = {parameter.untyped_storage().data_ptr() for parameter in nodes.first.parameters()}
        totals.append(sum(size for address, size in kept.items() if address not in own))

    with torch.no_grad():
        executor = engine.execute(None, gossip, compiles=False)
        for _ in range(_REHEARSED_STEPS):
            executor.step(closure)
    return executor, max(totals)


def _more(count: int, what: str) -> list[str]:
    return [f"  and {count - _MOST_LISTED} more {what}"] if count > _MOST_LISTED else []


def _size(count: float) -> str:
    return tqdm.format_sizeof(count, "B")
