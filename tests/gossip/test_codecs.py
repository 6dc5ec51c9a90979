"""What each codec makes of the tensors that it is told of, and what a step through it costs."""

import math
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from methods.reference import rounded_by_tensor
from spawning import spawn
from torch.utils._python_dispatch import TorchDispatchMode

import dminimax as dm
from dminimax.gossip import codecs

LAYOUTS = {
    **{f"{size} values": [(size,)] for size in (1, 127, 128, 301)},
    "whole groups": [(2, 128), (128,)],
    "small tensors": [(3, 5), (), (0,), (130,), (7,), (2, 128), (2,)],
    "small among large": [(3,), (257, 129), (129,), (5,), (256, 128), (128,), (9,)],
}


def through_wire(shapes, tensor):
    own = codecs.Int8.covering(shapes, tensor.device)
    found = []
    for codec, values in zip(own, tensor.split([each.columns for each in own], 1), strict=True):
        message = codec.parts(torch.zeros(len(tensor), codec.width, dtype=codec.dtype))
        assert not codec.unpack(message, codec.view(values)).any(), "an empty message is nothing"
        codec.pack(codec.view(values), message)
        found.append(codec.unpack(message, codec.view(values)).flatten(1))
    return torch.cat(found, 1)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_codec_rounds_each_group_of_each_tensor_as_stated(layout):
    shapes, rng = LAYOUTS[layout], np.random.default_rng(0)
    sizes = [math.prod(shape) for shape in shapes]
    values = rng.normal(size=(3, sum(sizes)))
    values *= np.array([[1e-20], [1.0], [1e20]])
    values *= np.repeat(1e5 ** (np.arange(len(sizes)) % 2), sizes)  # neighbours differ in scale
    tensor, expected = torch.from_numpy(values), rounded_by_tensor(values, "int8", sizes)
    np.testing.assert_allclose(through_wire(shapes, tensor), expected, rtol=1e-12)
    assert not through_wire(shapes, 0 * tensor).abs().gt(1e-37).any()


def pushed(graph, sizes, **options):
    """Returns a step that adds the given rows to x, which starts at zero, and returns x."""
    network = dm.Network(graph, **options)
    shape, hosted = (len(network.hosted),), list(network.hosted)
    xs = [torch.zeros(*shape, size, dtype=torch.float64, requires_grad=True) for size in sizes]
    optimizer = dm.Minimax.for_nodes(xs, None, dm.methods.dgda(1.0), network, stacked=True)

    def step(force):
        for x, part in zip(xs, force[hosted].split(sizes, 1), strict=True):
            x.grad = -part
        optimizer.step()
        return torch.cat(xs, 1).detach()

    return step


@pytest.mark.parametrize("options", [{}, {"delay": 1}], ids=["every step", "streamed"])
def test_a_tiny_bias_beside_a_large_weight_is_mixed(options):
    graph, sizes = dm.graphs.star(4), [200, 10, 300]
    force = np.random.default_rng(0).normal(size=(4, 510)) * np.repeat([1e3, 1e-6, 1e3], sizes)
    step = pushed(graph, sizes, wire="int8", **options)
    found = step(torch.from_numpy(force))
    if options:  # it arrives a step later
        found = step(torch.zeros(4, 510, dtype=torch.float64))
    W, q = graph.matrix(0).numpy(), rounded_by_tensor(force, "int8", sizes)
    np.testing.assert_allclose(found, force + W @ q - q, rtol=1e-9)
    bias = force[:, 200:210]  # each q is within half a level of its value
    assert abs(found[:, 200:210].numpy() - W @ bias).max() <= abs(bias).max() / 127


def test_int8_at_every_step_sends_what_it_rounded_away_with_the_next_message():
    graph, sizes, rng = dm.graphs.one_peer(4), [200, 10, 300], np.random.default_rng(0)
    step, z, residual = pushed(graph, sizes, wire="int8"), 0.0, 0.0
    for k, force in enumerate(rng.normal(size=(5, 4, 510))):
        z = z + force
        q = rounded_by_tensor(z + residual, "int8", sizes)
        z, residual = z + graph.matrix(k).numpy() @ q - q, residual + z - q
        np.testing.assert_allclose(step(torch.from_numpy(force)), z, rtol=0, atol=1e-10)


class Calls(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        self.count += 1
        return function(*arguments, **options or {})


def test_the_calls_of_a_narrow_wire_do_not_grow_with_the_number_of_tensors():
    def calls(sizes, wire):
        step = pushed(dm.graphs.ring(2), sizes, wire=wire)
        step(force := torch.ones(2, sum(sizes), dtype=torch.float64))
        with Calls() as counted:
            step(force)
        return counted.count

    few, many = ([131, 7] * count for count in (2, 200))
    assert (
        0 < calls(many, "int8") - calls(many, "exact") == calls(few, "int8") - calls(few, "exact")
    )


def files_of_an_exact_step():
    step, files = pushed(dm.graphs.one_peer(), [5, 3]), set()
    step(force := torch.ones(2, 8, dtype=torch.float64))
    sys.setprofile(lambda frame, *_: files.add(Path(frame.f_code.co_filename)))
    step(force)
    sys.setprofile(None)
    return {path.name for path in files if path.parent == Path(codecs.__file__).parent}


def test_an_exact_step_enters_only_its_plan_its_schedule_and_its_lanes():
    assert spawn(2, files_of_an_exact_step) == [{"plan.py", "channel.py", "lanes.py"}] * 2
