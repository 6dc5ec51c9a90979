"""The compiled passes give what the plain ones do, and a host with no compiler is told."""

import os
import runpy
import subprocess
import sys
import warnings
from contextlib import closing
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch._dynamo
from spawning import spawn

import dminimax as dm
from dminimax.methods.rule import power
from dminimax.optim import fusion

pytestmark = pytest.mark.slow
AdaBelief = runpy.run_path(str(Path(__file__).parents[2] / "examples/own_method.py"))["AdaBelief"]
# The small ones are enough to be compiled together, which a codec does in a way of its own.
SIZES = (fusion.LEAST_PARAMETERS - 70_001, 70_001, 5, *[1001] * 40)
STREAMED = {"wire": "int8", "delay": 1, "outer_momentum": 0.1}

# A method, its network's nodes and options, and the passes that it must have compiled.
CASES = [
    (dm.methods.dadast_adam_gt(), 3, {}, {"track", "_update_block", "_step_block", "running_mean"}),
    (dm.methods.dadast(), 3, {"wire": "int8", "overlap": True}, {"encode", "decode_and_mix"}),
    (AdaBelief(lr_x=1e-3), 4, {"wire": "bfloat16"}, {"_update_block", "_step_block", "encode"}),
    (dm.methods.dadast_adam(track_every=2), 3, STREAMED, {"encode", "decode_and_mix"}),
]


def train(method, nodes, options, device):
    torch.manual_seed(0)
    with closing(dm.Network(dm.graphs.exponential(nodes), **options)) as network:
        xs = [
            [torch.rand(size, dtype=torch.float64).to(device).requires_grad_() for size in SIZES]
            for _ in network.hosted
        ]
        optimizer = dm.Minimax.for_nodes(xs, None, method, network)
        for _ in range(3):
            for node, x in zip(network.hosted, xs, strict=True):
                for part in x:
                    part.grad = (node + 1) * part.detach().sin()
            optimizer.step()
    return torch.stack([torch.cat(x) for x in xs]).detach().cpu()


def both_ways(index, device="cpu"):
    warnings.filterwarnings("error", "the step could not be compiled")
    del os.environ["TORCH_COMPILE_DISABLE"]
    torch._dynamo.config.disable = False
    with mock.patch.object(fusion, "_compile", wraps=fusion._compile) as compiling:
        fused = train(*CASES[index][:3], device)
    with mock.patch.object(fusion, "_compile", lambda function: function):
        plain = train(*CASES[index][:3], device)
    return (fused - plain).abs().max(), [call.args[0].__name__ for call in compiling.call_args_list]


@pytest.mark.parametrize("index", range(len(CASES)))
def test_fused_passes_equal_the_plain_ones(index):
    for difference, compiled in spawn(3, both_ways, index):
        assert difference < 1e-12
        assert set(compiled) >= CASES[index][3]


@pytest.mark.cuda(1)
@pytest.mark.parametrize("index", range(len(CASES)))
def test_the_same_on_a_gpu(index):
    ((difference, compiled),) = spawn(1, both_ways, index, "cuda")
    assert difference < 1e-10 and compiled


def errors_of_fused_powers():
    del os.environ["TORCH_COMPILE_DISABLE"]
    torch._dynamo.config.disable = False
    values, exponents = torch.logspace(-37, 38, 100_003), (0.4, 0.6, -0.4, -0.6)
    fused = fusion._compile(lambda v: torch.stack([power(v, each) for each in exponents]))
    exact = values.double() ** torch.tensor(exponents, dtype=torch.float64)[:, None]
    at_the_ends = fused(torch.tensor([0.0, 1e-44, torch.inf, torch.nan]))
    return (fused(values) / exact - 1).abs().max().item(), at_the_ends


def test_a_fused_power_is_right_to_float32s_precision():
    ((error, at_the_ends),) = spawn(1, errors_of_fused_powers)
    assert error < 5e-7
    assert at_the_ends[:, :3].log().isfinite().all() and at_the_ends[:, 3].isnan().all()


def test_with_no_compiler_the_step_runs_unfused_and_says_so(tmp_path):
    script = f"""
import torch, dminimax as dm
x = torch.ones({fusion.LEAST_PARAMETERS}, requires_grad=True)
optimizer = dm.Minimax(x, None, dm.methods.dadam(0.25), dm.Network(dm.graphs.ring()))
for _ in range(2):
    x.grad = torch.ones_like(x)
    optimizer.step()
print(round(x.max().item(), 4))
"""
    bare = {"CXX": str(tmp_path / "absent"), "TORCHINDUCTOR_CACHE_DIR": str(tmp_path)}
    bare["TORCH_COMPILE_DISABLE"] = "0"
    ended = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | bare, capture_output=True, text=True
    )
    assert ended.stdout.split() == ["0.5"], ended.stderr
    assert ended.stderr.count("fusing needs a C++ compiler") == 1
