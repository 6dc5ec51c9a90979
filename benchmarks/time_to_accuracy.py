"""Seconds to 97% on MNIST, with the labels split over four hosts at 1 Gbit/s."""

import argparse
import contextlib
import re
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial

import torch
import torch.distributed as dist
from torch.utils.data import TensorDataset
from torchvision.datasets import MNIST

import dminimax as dm
from benchmarks import contenders, hosts, workload
from benchmarks.tables import print_table

HOSTS, TARGET, TEST_EVERY = 4, 0.97, 100
PIXEL_MEAN, PIXEL_STD = 0.1307, 0.3081

# A step, and the context in which the model is the one to test.
Training = tuple[contenders.Step, Callable[[], AbstractContextManager]]


def ddp(model: workload.Workload, compress: bool = False) -> Training:
    step = contenders.ddp(model, contenders.adam, bucket=4, compress=compress)
    return step, contextlib.nullcontext


def gossip(model: workload.Workload, lr: float, tracking: bool) -> Training:
    method = dm.methods.dadast_adam(
        lr, lr, track_every=contenders.TRACK_EVERY, gradient_tracking=tracking
    )
    network = dm.Network(dm.graphs.one_peer(), overlap=True, wire="bfloat16")
    optimizer = dm.Minimax(model.x, model.y, method, network)
    return contenders.step_of(model, optimizer), optimizer.averaged


LINE_UP = {
    "DDP, Adam": ddp,
    "DDP float16, Adam": partial(ddp, compress=True),
    "dadast_adam": partial(gossip, lr=1e-3, tracking=False),
    "dadast_adam_gt": partial(gossip, lr=3e-4, tracking=True),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-root", default="data", help="the folder that holds MNIST/raw")
    parser.add_argument("--width", type=int, default=256, help="of the MLP")
    parser.add_argument("--steps", type=int, default=5000, help="after which a contender gives up")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--only", default="", help="a regular expression for the contenders to run")
    options = parser.parse_args()
    hosts.isolate(HOSTS)
    print_table(hosts.launch(partial(race, options), HOSTS, "gigabit"))


def race(options: argparse.Namespace, _: torch.device) -> list[dict[str, object]]:
    train, test = (_shard(options.data_root, train) for train in (True, False))
    rows = []
    for seed in options.seeds:
        for name, contender in LINE_UP.items():
            if re.search(options.only, name):
                torch.manual_seed(seed * HOSTS + dist.get_rank())
                model = workload.Workload(width=options.width)
                result = _train(model, contender(model), train, test, options.steps)
                rows.append({"contender": name, "seed": seed} | result)
    return rows


def _train(
    model: workload.Workload,
    training: Training,
    train: TensorDataset,
    test: TensorDataset,
    most_steps: int,
) -> dict[str, object]:
    """The clock stops for the tests."""
    step, testable = training
    steps, seconds, accuracy = 0, 0.0, 0.0
    while accuracy < TARGET and steps < most_steps:
        dist.barrier()
        started = time.perf_counter()
        for _ in range(TEST_EVERY):
            step(workload.draw(train))
        seconds += hosts.over_ranks(time.perf_counter() - started, torch.max)
        steps += TEST_EVERY
        with testable(), torch.no_grad():
            images, labels = test.tensors
            right = model.x(images).argmax(1) == labels
        accuracy = hosts.over_ranks(right.double().mean().item(), torch.mean)
    return {"accuracy": f"{accuracy:.2%}", "steps": steps, "seconds": f"{seconds:.1f}"}


def _shard(root: str, train: bool) -> TensorDataset:
    """This host's quarter of the images sorted by label, which holds three or four digits."""
    mnist = MNIST(root, train=train)
    mine = mnist.targets.argsort(stable=True).chunk(HOSTS)[dist.get_rank()]
    pixels = mnist.data[mine].flatten(1) / 255
    return TensorDataset((pixels - PIXEL_MEAN) / PIXEL_STD, mnist.targets[mine])


if __name__ == "__main__":
    main()
