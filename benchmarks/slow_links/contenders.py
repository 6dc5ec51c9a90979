"""The ways to train. Each takes this process's nodes' models: one to be timed, all to be counted.

All use torch's fused Adam, under which y ascends. To `accumulate` is to take so many steps' batches
as one, which is the quickest way to do it.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.algorithms.ddp_comm_hooks import (
    default_hooks,
    post_localSGD_hook,
    powerSGD_hook,
)
from torch.distributed.algorithms.model_averaging.averagers import PeriodicModelAverager
from torch.distributed.optim import PostLocalSGDOptimizer
from torch.nn.parallel import DistributedDataParallel
from torch.nn.utils import parameters_to_vector, vector_to_parameters

import dminimax as dm
from benchmarks.contenders import adam, step_of
from benchmarks.workload import Batch
from dminimax.methods.torch_optimizers import as_preset

Models = Sequence[dm.Problem]
_FRAGMENTS, _MOST_DELAY = 4, 16  # steps that hide a fragment's all-reduce on the wide-area link
# The nodes draw the same first weights, so no contender sends them.
_ddp = partial(
    DistributedDataParallel, init_sync=False, bucket_cap_mb=25, gradient_as_bucket_view=True
)


class Training(NamedTuple):
    """Inside `tested`, the first model is the one to test."""

    step: Callable[[Sequence[Batch]], object]
    groups: list[dict]
    tested: Callable[[], AbstractContextManager] = nullcontext


def all_reduce(models: Models, half: bool = False, rank: int = 0) -> Training:
    """DDP is linear in the gradients, under PowerSGD too, so one model can take all the batches.

    It has one bucket: each costs the link's latency, and with two PowerSGD deadlocks on gloo.
    """
    model = _ddp(models[0], static_graph=not rank)
    if half:
        model.register_comm_hook(None, default_hooks.fp16_compress_hook)
    if rank:
        state = powerSGD_hook.PowerSGDState(None, rank, start_powerSGD_iter=2)
        model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    optimizer = adam(models[0].named_parameters())

    def step(batches: Sequence[Batch]) -> None:
        optimizer.zero_grad()
        model(_joined(batches)).backward()
        optimizer.step()

    return Training(step, optimizer.param_groups)


def local(models: Models, before_update: Callable[[], None] = lambda: None) -> Training:
    """No exchange at all."""
    optimizers = [adam(model.named_parameters()) for model in models]

    def step(batches: Sequence[Batch]) -> None:
        for model, batch in zip(models, batches, strict=True):
            model.zero_grad()
            model(batch).backward()
        before_update()
        for optimizer in optimizers:
            optimizer.step()

    return Training(step, [group for each in optimizers for group in each.param_groups])


def post_local(models: Models, period: int, warmup: int = 0) -> Training:
    """torch's own across processes. In one process, its recurrence: the gradients are averaged in
    the first `warmup` steps, and after them the parameters at every `period`-th."""
    tested, steps = partial(_holding_mean, models), 0
    if len(models) == 1:
        model = _ddp(models[0])
        state = post_localSGD_hook.PostLocalSGDState(None, None, warmup, False)
        model.register_comm_hook(state, post_localSGD_hook.post_localSGD_hook)
        averager = PeriodicModelAverager(period, warmup)
        optimizer = PostLocalSGDOptimizer(adam(models[0].named_parameters()), averager)
        take = step_of(model, optimizer)
        return Training(lambda batches: take(batches[0]), optimizer.param_groups, tested)

    @torch.no_grad()
    def average(name: str, is_due: bool) -> None:
        for copies in _by_parameter(models) if is_due else ():
            tensors = [getattr(each, name) for each in copies]
            torch._foreach_copy_(tensors, [sum(tensors) / len(models)] * len(models))

    inner = local(models, lambda: average("grad", steps < warmup))

    def step(batches: Sequence[Batch]) -> None:
        nonlocal steps
        inner.step(batches)
        average("data", steps >= warmup and (steps - warmup) % period == 0)
        steps += 1

    return Training(step, inner.groups, tested)


def diloco(models: Models, period: int, outer_lr: float = 0.7, streams: bool = False) -> Training:
    """Douillard et al., arXiv 2311.08105: a Nesterov step on the mean of the float16 changes.

    It `streams` as in arXiv 2501.18512: fragments take turns, each travels while the nodes step
    on, and the result is then mixed half and half with the node's own values.
    """
    rows, inner, steps = [_flattened(model) for model in models], local(models), 0
    count, delay = (_FRAGMENTS, min(_MOST_DELAY, period // 2)) if streams else (1, 0)
    shared = rows[0].clone()
    parts, copies = shared.chunk(count), list(zip(*(row.chunk(count) for row in rows), strict=True))
    outer = [torch.optim.SGD([part], outer_lr, momentum=0.9, nesterov=True) for part in parts]
    in_flight = {}

    def step(batches: Sequence[Batch]) -> None:
        nonlocal steps
        inner.step(batches)
        steps += 1
        for index, part in enumerate(parts):
            age = (steps + index * period // count) % period
            if age == 0:
                message = (part - sum(copies[index]) / len(models)).half()
                in_flight[index] = message, dist.all_reduce(message, async_op=True)
            if age == delay and index in in_flight:
                message, work = in_flight.pop(index)
                work.wait()
                part.grad = message.to(part.dtype).div_(dist.get_world_size())
                outer[index].step()
                for own in copies[index]:
                    own.lerp_(part, 0.5 if streams else 1.0)

    return Training(step, inner.groups, partial(_holding, models[0], shared))


def sketches(models: Models, **options: object) -> Training:
    """This is what `Minimax.from_optimizers` does. All nodes hold the model that is tested."""
    graph = dm.graphs.one_peer(len(models) * dist.get_world_size())
    network, method = dm.Network(graph, links="slow", **options), as_preset(torch.optim.Adam)
    xs, ys = ([getattr(model, player) for model in models] for player in "xy")
    optimizer = dm.Minimax.for_nodes(xs, ys, method(fused=True), network)

    def step(batches: Sequence[Batch]) -> None:
        optimizer.zero_grad()
        for model, batch in zip(models, batches, strict=True):
            model(batch).backward()
        optimizer.step()

    tested = optimizer.averaged if "local_steps" in options else nullcontext
    return Training(step, optimizer.param_groups, tested)


OURS, OUR_LOCAL_STEPS = "links=slow", "our local steps"
CONTENDERS: dict[str, Callable[..., Training]] = {
    OURS: sketches,
    OUR_LOCAL_STEPS: lambda models, period, **rest: sketches(models, local_steps=period, **rest),
    "DDP": all_reduce,
    "DDP float16": partial(all_reduce, half=True),
    "DDP PowerSGD": all_reduce,
    "post-local SGD": post_local,
    "DiLoCo": diloco,
    "Streaming DiLoCo": partial(diloco, streams=True),
    "no exchange": local,
}


def start(name: str, models: Models, accumulate: int = 1, **options: object) -> Training:
    training, waiting = CONTENDERS[name](models, **options), []

    def step(batches: Sequence[Batch]) -> None:
        waiting.append(batches)
        if len(waiting) == accumulate:
            training.step([_joined(own) for own in zip(*waiting, strict=True)])
            waiting.clear()

    return training._replace(step=step)


def _joined(batches: Sequence[Batch]) -> Batch:
    return tuple(map(torch.cat, zip(*batches, strict=True)))


def _flattened(model: dm.Problem) -> Tensor:
    """The vector in which the parameters live from now on."""
    vector = parameters_to_vector(model.parameters()).detach()
    vector_to_parameters(vector, model.parameters())
    return vector


def _by_parameter(models: Models) -> Iterator[tuple[Tensor, ...]]:
    return zip(*(model.parameters() for model in models), strict=True)


def _holding_mean(models: Models) -> AbstractContextManager:
    total = sum(parameters_to_vector(model.parameters()).detach() for model in models)
    dist.all_reduce(total)
    return _holding(models[0], total / len(models) / dist.get_world_size())


@contextmanager
def _holding(model: dm.Problem, vector: Tensor) -> Iterator[None]:
    own = [parameter.data for parameter in model.parameters()]
    vector_to_parameters(vector, model.parameters())
    yield
    for parameter, value in zip(model.parameters(), own, strict=True):
        parameter.data = value
