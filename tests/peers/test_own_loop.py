"""`dm.Network(graph, peers=..., node=...)` in a loop of the user's."""

import gc
import os
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from sites import free_addresses
from spawning import spawn
from torch.optim import lr_scheduler

import dminimax as dm
from dminimax.comm.mesh import group

SIZE = 5000


def on_sites(count, work, *arguments):
    peers = free_addresses(count)
    with ThreadPoolExecutor(count) as pool:
        calls = [pool.submit(spawn, 1, work, peers, node, *arguments) for node in range(count)]
        return [call.result()[0] for call in calls]


def join(peers, node, size=SIZE, **options):
    """Node k is drawn to the point k, and starts there."""
    network = dm.Network(dm.graphs.ring(), peers=peers, node=node, deadline=5, **options)
    x = torch.full((size,), float(node), dtype=torch.float64, requires_grad=True)
    optimizer = dm.Minimax(x, None, dm.methods.gt_gda(0.1), network)

    def step():
        x.grad = x.detach() - node
        optimizer.step()

    return network, optimizer, x, step


def lose_node_zero(peers, node):
    network, optimizer, x, step = join(peers, node)
    start = x.detach().clone()
    while optimizer.steps < (20 if node == 0 else 300):
        step()
    if node == 0:
        network.close()
        return start, None
    with optimizer.averaged():
        return start, x.detach().clone()


def test_all_start_from_one_point_and_the_survivors_reach_their_optimum():
    results = on_sites(3, lose_node_zero)
    assert all(torch.equal(start, results[0][0]) for start, _ in results)
    for _, end in results[1:]:
        torch.testing.assert_close(end, torch.full_like(end, 1.5), rtol=0, atol=1e-9)


def be_left_alone(peers, node):
    network, optimizer, _, step = join(peers, node, timeout=1)
    while optimizer.steps < 10:
        step()
    if node == 0:
        return network.close()
    with pytest.warns(match="of this site alone"):
        assert optimizer.metrics()["live_nodes"] == 1
    for _ in range(2):
        with pytest.raises(dm.DminimaxError, match="node 0 is missing"):
            step()
    return optimizer.steps


def test_step_raises_without_a_quorum_and_is_not_taken():
    assert on_sites(2, be_left_alone)[1] == 10


def grow_at_another_step(peers, node, way):
    warnings.simplefilter("ignore")
    x, extra = (torch.nn.Parameter(torch.ones(3), trains) for trains in (True, way == "group"))
    network = dm.Network(dm.graphs.ring(), peers=peers, node=node, timeout=2)
    optimizer = dm.Minimax([x] if way == "group" else [x, extra], None, dm.methods.dgda(), network)
    with pytest.raises(dm.DminimaxError) as error:
        while optimizer.steps < 5:
            if optimizer.steps == 2 + node and way == "group":
                optimizer.add_param_group({"params": [extra]})
            extra.requires_grad_(way == "group" or optimizer.steps >= 3 - node)
            (x @ x + extra @ extra).backward()
            optimizer.step()
    network.close()
    return str(error.value)


@pytest.mark.parametrize("way", ["group", "unfreezing"])
def test_parameter_groups_that_differ_at_one_step_are_refused(way):
    assert "the same parameter groups" in str(on_sites(2, grow_at_another_step, way))


def follow_a_schedule(peers, node, folder):
    """Node 2 comes late. Returns the learning rate that it found after each step."""
    while node == 2 and not (folder / "begun").exists():
        time.sleep(0.05)
    network, optimizer, _, step = join(peers, node, start_timeout=3)
    first = lr_scheduler.LambdaLR(optimizer, lambda k: 1 / (1 + k // 3))
    second = lr_scheduler.MultiStepLR(optimizer, np.array([50]))
    optimizer.add_scheduler(lr_scheduler.SequentialLR(optimizer, [first, second], [200]))
    rates = {optimizer.steps: optimizer.param_groups[0]["lr"]}
    while optimizer.steps < 300:
        step()
        rates[optimizer.steps] = optimizer.param_groups[0]["lr"]
        if optimizer.steps >= 7 and len(network.group.members.nodes) < 3:
            (folder / "begun").touch()
            time.sleep(0.2)
    network.close()
    return rates


def test_a_site_that_joins_is_at_the_networks_place_in_its_schedule(tmp_path):
    late = on_sites(3, follow_a_schedule, tmp_path)[2]
    rates = [0.1 / (1 + k // 3) for k in range(200)] + [0.1] * 50 + [0.01] * 51
    assert 7 <= min(late) < 200 and late == pytest.approx({k: rates[k] for k in late})


def step_own_schedules(peers, node, folder):
    """Node 2 comes late, and Minimax is not told of the scheduler. Adamax makes the nodes sum."""
    while node == 2 and not (folder / "begun").exists():
        time.sleep(0.05)
    network = dm.Network(dm.graphs.ring(), peers=peers, node=node, deadline=5, start_timeout=3)
    x = torch.zeros(3, dtype=torch.float64, requires_grad=True)
    inner = torch.optim.Adamax([x], 0.2)
    optimizer = dm.Minimax.from_optimizers(inner, None, network)
    scheduler, rates = lr_scheduler.StepLR(inner, 37, 0.8), {}
    while optimizer.steps < (200 if node == 0 else 700):
        x.grad = (1 + node) * (x.detach() - node)
        optimizer.step()
        rates[optimizer.steps] = inner.param_groups[0]["lr"]
        scheduler.step()
        if 7 <= optimizer.steps < 150 and len(network.group.members.nodes) < 3:
            (folder / "begun").touch()
            time.sleep(0.2)
    network.close()
    return rates, x.detach()


@pytest.mark.slow
def test_so_it_is_with_a_scheduler_that_the_loop_steps_and_an_optimizer_that_needs_sums(tmp_path):
    _, (_, theirs), (rates, x) = on_sites(3, step_own_schedules, tmp_path)
    assert 7 < min(rates) < 150
    assert rates == pytest.approx({k: 0.2 * 0.8 ** ((k - 1) // 37) for k in rates})
    assert torch.equal(x, theirs) and x.tolist() == pytest.approx([(2 + 6) / 5] * 3, abs=1e-4)


def test_a_schedule_that_could_not_be_handed_on_is_refused():
    x, network = torch.zeros(1, requires_grad=True), dm.Network(dm.graphs.ring(1))
    optimizer = dm.Minimax(x, None, dm.methods.dgda(), network)
    scheduler = lr_scheduler.StepLR(optimizer, 3)
    scheduler.curve = lambda step: step
    with pytest.raises(dm.DminimaxError, match="the scheduler's curve is no plain data"):
        optimizer.add_scheduler(scheduler)


def held():
    """Sockets, threads and model-sized buffers, at the quietest of some moments."""

    def sockets():
        paths = [os.path.realpath(path) for path in Path("/proc/self/fd").iterdir()]
        return sum("socket:" in path for path in paths)

    gc.collect()
    tensors = (each for each in gc.get_objects() if type(each) is torch.Tensor)
    buffers = {t.untyped_storage().data_ptr() for t in tensors if t.nbytes >= 8 * SIZE}
    moments = [(sockets(), threading.active_count(), time.sleep(0.02))[:2] for _ in range(10)]
    return (*min(moments), len(buffers))


def reconnect(peers, node, times):
    network, optimizer, x, step = join(peers, node)
    driver, counts = network.group._driver, []
    for last in (12, 12 + 3 * times):
        while optimizer.steps < last:
            if node == 0 and optimizer.steps % 3 == 0:
                with driver.turn() as protocol:
                    protocol.links[1].connection.interrupt()
            step()
        time.sleep(6 * (len(peers) > 3))  # for spare links to be dropped
        optimizer.metrics()
        counts.append(held())
        optimizer.metrics()
    return counts, network.group.members.changes, x[0].item()


@pytest.mark.slow
def test_what_a_site_holds_follows_its_degree_and_stays_flat_over_200_reconnections():
    few, many = on_sites(3, reconnect, 200), on_sites(7, reconnect, 0)
    (before, after), rounds, end = few[0]
    assert rounds >= 200 and end == pytest.approx(1, abs=0.3)
    for sockets, threads, buffers in (after, *(counts[1] for counts, *_ in many)):
        assert (sockets, threads) == before[:2]
        assert buffers <= before[2] + 2  # each neighbour's next message may have come


def be_odd(peers, node, oddity, folder):
    warnings.simplefilter("ignore")
    if node < 2:
        _, optimizer, x, step = join(peers, node, start_timeout=3)
        step()
        (folder / "begun").touch()
        while not (folder / "refused").exists():
            time.sleep(0.05)
        while optimizer.steps < 300:
            step()
        return x[0].item()
    while not (folder / "begun").exists():
        time.sleep(0.05)
    if oddity == "release":
        group.version = lambda _: "99"
    with pytest.raises(dm.DminimaxError) as error:
        join(peers, node, size=SIZE + (oddity == "model"))
    (folder / "refused").touch()
    return str(error.value)


@pytest.mark.slow
@pytest.mark.parametrize(("oddity", "cause"), [("release", "the release"), ("model", "5001")])
def test_a_site_with_another_release_or_model_is_told_so(tmp_path, oddity, cause):
    *ends, message = on_sites(3, be_odd, oddity, tmp_path)
    assert cause in message and ends == pytest.approx([0.5, 0.5], abs=1e-9)
