"""The ways to train the workload. Each takes a model, and returns its training step."""

from collections.abc import Callable, Iterable
from functools import partial

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook
from torch.nn.parallel import DistributedDataParallel
from torch.nn.utils import parameters_to_vector

import dminimax as dm
from benchmarks.workload import Batch, Workload

Step = Callable[[Batch], None]
Contender = Callable[[Workload], Step]
Parameters = Iterable[tuple[str, Tensor]]
MakeOptimizer = Callable[[Parameters], torch.optim.Optimizer]

# decent-dp talks to one peer a step, so its nearest to a static graph takes the edges in turn.
DECENT_TOPOLOGIES = {"one_peer": "one-peer-exp", "exponential": "one-peer-exp", "ring": "ring"}

OVERLAPS = {
    "overlap": {"overlap": True},
    "overlap+bfloat16": {"overlap": True, "wire": "bfloat16"},
    "overlap+int8": {"overlap": True, "wire": "int8"},
}
TRACK_EVERY = 10


def line_up(family: str, graph: str, buckets: Iterable[int]) -> dict[str, Contender]:
    """The peers, at each bucket size in MB, and dminimax in each mode."""
    optimizer = {"sgd": sgd, "adam": adam}[family]
    contenders: dict[str, Contender] = {"compute": compute, "compute+wire": compute_and_wire}
    for name, peer in {
        "DDP": ddp,
        "DDP float16": partial(ddp, compress=True),
        "decent-dp": partial(decent_dp, topology=DECENT_TOPOLOGIES[graph]),
    }.items():
        for size in buckets:
            contenders[f"{name}, {size} MB"] = partial(peer, optimizer=optimizer, bucket=size)
    for name, (method, options) in modes(family).items():
        contenders[name] = partial(gossip, method=method, graph=graph, **options)
    if family == "adam":
        contenders["from_optimizers"] = partial(around_adam, graph=graph)
    return contenders


def modes(family: str) -> dict[str, tuple[dm.methods.Method, dict]]:
    if family == "sgd":
        dadast = partial(dm.methods.dadast, 0.1, 0.1)
        exact = {"exact": (dadast(), {}), "one_round": (dadast(one_round=True), {})}
        return exact | {name: (dadast(), options) for name, options in OVERLAPS.items()}
    seldom = dm.methods.dadast_adam(track_every=TRACK_EVERY)
    exact = {"exact": (dm.methods.dadast_adam(), {}), "track_every": (seldom, {})}
    return exact | {f"track_every+{name}": (seldom, options) for name, options in OVERLAPS.items()}


def compute(model: Workload) -> Step:
    """The forward and backward passes alone."""

    def step(batch: Batch) -> None:
        model.zero_grad()
        model(batch).backward()

    return step


def compute_and_wire(model: Workload) -> Step:
    """The same, then one model sent and one received: the floor for exact gossip."""
    passes, rank, procs = compute(model), dist.get_rank(), dist.get_world_size()
    outbox = parameters_to_vector(model.parameters()).detach()
    messages = [
        dist.P2POp(dist.irecv, torch.empty_like(outbox), (rank - 1) % procs),
        dist.P2POp(dist.isend, outbox, (rank + 1) % procs),
    ]

    def step(batch: Batch) -> None:
        passes(batch)
        for work in dist.batch_isend_irecv(messages):
            work.wait()

    return step


def ddp(model: Workload, optimizer: MakeOptimizer, bucket: int, compress: bool = False) -> Step:
    wrapped = DistributedDataParallel(
        model, bucket_cap_mb=bucket, gradient_as_bucket_view=True, static_graph=True
    )
    if compress:
        wrapped.register_comm_hook(None, fp16_compress_hook)
    return step_of(wrapped, optimizer(model.named_parameters()))


def decent_dp(model: Workload, optimizer: MakeOptimizer, bucket: int, topology: str) -> Step:
    from decent_dp.ddp import DecentralizedDataParallel
    from loguru import logger

    logger.disable("decent_dp")
    wrapped = DecentralizedDataParallel(
        model, optimizer, topology=topology, bucket_size_in_mb=bucket
    )
    return lambda batch: wrapped(batch).backward()  # its hooks update and communicate


def gossip(model: Workload, method: dm.methods.Method, graph: str, **options: object) -> Step:
    network = dm.Network(getattr(dm.graphs, graph)(), **options)
    return step_of(model, dm.Minimax(model.x, model.y, method, network))


def around_adam(model: Workload, graph: str) -> Step:
    x, y = (torch.optim.Adam(each, fused=True) for each in (model.x.parameters(), [model.y]))
    network = dm.Network(getattr(dm.graphs, graph)())
    return step_of(model, dm.Minimax.from_optimizers(x, y, network, track_every=TRACK_EVERY))


def step_of(model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> Step:
    def step(batch: Batch) -> None:
        optimizer.zero_grad()
        model(batch).backward()
        optimizer.step()

    return step


def sgd(parameters: Parameters) -> torch.optim.Optimizer:
    # On a CPU, foreach and fused are no faster.
    return torch.optim.SGD(_players(parameters), lr=0.01)


def adam(parameters: Parameters) -> torch.optim.Optimizer:
    return torch.optim.Adam(_players(parameters), lr=1e-3, fused=True)


def _players(parameters: Parameters) -> list[dict]:
    """A group that descends and one that ascends, of those that a bucket holds."""
    groups: dict[bool, list[Tensor]] = {}
    for name, parameter in parameters:
        groups.setdefault(name == "y", []).append(parameter)
    return [{"params": members, "maximize": ascends} for ascends, members in groups.items()]
