"""Streamed gossip. The battery in tests/methods checks each method's recurrence."""

import time

import numpy as np
import pytest
import torch
from spawning import spawn

import dminimax as dm

UNIT = 2**14


def stacked(network, method, *sizes):
    """An optimizer whose nodes start at zero, and its x and y."""
    shape = (len(network.hosted),)
    x, y = (torch.zeros(*shape, size, dtype=torch.float64, requires_grad=True) for size in sizes)
    return dm.Minimax.for_nodes(x, y, method, network, stacked=True), x, y


def forces(step):
    return np.random.default_rng(step).normal(size=(3, 2 * UNIT + 5)) + np.arange(3)[:, None]


def push_fragments():
    options = {"local_steps": 6, "delay": 4}
    network = dm.Network(dm.graphs.one_peer(3), **options)
    optimizer, x, y = stacked(network, dm.methods.dgda(1.0, 1.0), 2 * UNIT + 5, 1)
    for step in range(1, 21):
        x.grad = -torch.from_numpy(forces(step))[list(network.hosted)]
        y.grad = x.grad[:, :1].clone()
        optimizer.step()
        if step == 9:  # two fragments are in flight
            optimizer.load_state_dict(optimizer.state_dict())
    network.close()
    return torch.cat([x, -y], 1).detach()


def test_fragments_take_turns_and_a_small_y_goes_as_often_as_the_delay_allows():
    graph, z = dm.graphs.one_peer(3), np.zeros((3, 2 * UNIT + 6))
    in_flight = []
    turns = [(slice(0, UNIT), 6, 0), (slice(UNIT, 2 * UNIT), 6, 2), (slice(2 * UNIT, -1), 6, 4)]
    for step in range(1, 21):
        z += np.hstack([forces(step), forces(step)[:, :1]])
        for _, columns, change in (each for each in in_flight if each[0] == step):
            z[:, columns] += change
        for columns, period, head_start in [*turns, (slice(-1, None), 4, 0)]:
            if (step + head_start) % period == 0:
                W = graph.matrix((step + head_start) // period - 1).numpy()
                in_flight.append((step + 4, columns, W @ z[:, columns] - z[:, columns]))
    for result in (push_fragments(), torch.cat(spawn(3, push_fragments))):
        np.testing.assert_allclose(result, z, rtol=0, atol=1e-10)


def run_ahead(folder):
    """Rank 1 takes no step until rank 0 has taken all that need nothing of it."""
    network = dm.Network(dm.graphs.one_peer(), links="slow", delay=5, local_steps=5, timeout=60)
    optimizer, x, y = stacked(network, dm.methods.dadast_gt(), UNIT, 1)
    deadline = time.monotonic() + 30
    while network.rank == 1 and not (folder / "ahead").exists() and time.monotonic() < deadline:
        time.sleep(0.02)
    was_ahead = (folder / "ahead").exists()
    for step in range(1, 13):
        x.grad, y.grad = torch.ones_like(x), torch.ones_like(y)
        optimizer.step()
        if step == 9:
            (folder / "ahead").touch()
    network.close()
    return was_ahead


def test_no_step_waits_for_a_message_of_the_last_few_steps(tmp_path):
    assert spawn(2, run_ahead, tmp_path)[1]


def test_local_steps_make_links_slow_gossip_with_no_outer_momentum():
    options = dm.Network(dm.graphs.one_peer(8), links="slow", local_steps=20).options
    assert (options.rank, options.wire, options.delay, options.outer_momentum) == (0, "int8", 15, 0)


def test_local_steps_keep_a_min_max_over_the_nodes():
    """The worst of (x − c)², for c = 0, 0.2 and 2, is least at 1, and their mean at 0.73."""
    x, y = torch.zeros(3, 2000, requires_grad=True), torch.full((3, 3), 1 / 3, requires_grad=True)
    network = dm.Network(dm.graphs.one_peer(3), links="slow", local_steps=4)
    optimizer = dm.Minimax.for_nodes(
        x, y, dm.methods.dgda(0.003, 0.003), network, project_y=dm.sets.Simplex(), stacked=True
    )
    for _ in range(2000):
        optimizer.zero_grad()
        (3 * y.diagonal() @ (4 + (x[:, 0] - torch.tensor([0, 0.2, 2])) ** 2)).backward()
        optimizer.step()
    assert x[:, 0].mean().item() == pytest.approx(1, abs=0.03)


def test_a_parameter_may_be_unfrozen_while_fragments_are_in_flight():
    network = dm.Network(dm.graphs.one_peer(4), links="slow", local_steps=2)
    early, late = (torch.ones(4, 200, dtype=torch.float64) for _ in range(2))
    optimizer = dm.Minimax.for_nodes(
        [early.requires_grad_(), late], None, dm.methods.dgda(0.1), network, stacked=True
    )
    targets = torch.randn(4, 200, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    for step in range(500):
        late.requires_grad_(step >= 5)
        early.grad, late.grad = early.detach() - targets, late - targets if step >= 5 else None
        optimizer.step()
    for each in (early, late):  # the curvatures are equal, so the nodes' mean has no bias
        torch.testing.assert_close(each.detach().mean(0), targets.mean(0), atol=1e-6, rtol=0)
