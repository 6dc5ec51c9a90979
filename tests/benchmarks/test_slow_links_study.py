"""One process stands in for four when steps are counted, so both must take the same steps."""

import copy

import pytest
import torch
import torch.distributed as dist
from spawning import spawn

import dminimax as dm
from benchmarks.slow_links.contenders import start
from benchmarks.workload import Workload


def after_some_steps(name, options):
    torch.set_default_dtype(torch.float64)
    network = dm.Network(dm.graphs.ring(4))
    if not dist.is_initialized():
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    torch.manual_seed(0)
    first = Workload(width=24)
    training = start(name, [first, *(copy.deepcopy(first) for _ in network.hosted[1:])], **options)
    for _ in range(12):
        batches = [(torch.randn(4, 784), torch.randint(10, (4,))) for _ in range(4)]
        training.step([batches[node] for node in network.hosted])
    with training.tested():
        return torch.nn.utils.parameters_to_vector(first.x.parameters()).detach()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options", "tolerance"),
    [
        ("DDP", {"accumulate": 2}, 1e-9),
        ("post-local SGD", {"period": 4, "warmup": 2}, 1e-9),
        ("Streaming DiLoCo", {"period": 4}, 1e-4),
        ("DDP PowerSGD", {"rank": 1}, 1e-7),
        ("DiLoCo", {"period": 4}, 1e-4),  # float16 sums round otherwise
        ("links=slow", {}, 1e-9),
    ],
)
def test_counting_and_timing_take_the_same_steps(name, options, tolerance):
    counted, timed = (spawn(procs, after_some_steps, name, options)[0] for procs in (1, 4))
    torch.testing.assert_close(counted, timed, rtol=0, atol=tolerance)
