"""Summed sketches among sites, which are threads of one process here."""

import itertools
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from sites import free_addresses
from spawning import spawn

import dminimax as dm
from dminimax.comm.mesh.transfer import MeshHop
from dminimax.comm.transport import Missed

_site = threading.local()


def play(peers, node, steps, **options):
    """Node k is drawn to its own target, and the targets are far apart."""
    network = dm.Network(dm.graphs.ring(), peers=peers, node=node, links="slow", **options)
    x = torch.zeros(130, 130, dtype=torch.float64, requires_grad=True)
    _site.node, _site.optimizer = node, dm.Minimax(x, None, dm.methods.dgda(0.1), network)
    while _site.optimizer.steps < steps:
        x.grad = x.detach() - target(node)
        _site.optimizer.step()
    network.close()
    return x.detach()


def target(node):
    row, column = torch.randn(
        2, 130, dtype=torch.float64, generator=torch.Generator().manual_seed(node)
    )
    return 10 * torch.outer(row, column)


def together(steps, **options):
    warnings.simplefilter("ignore")
    peers = free_addresses(len(steps))
    with ThreadPoolExecutor(len(steps)) as pool:
        sites = [pool.submit(play, peers, node, own, **options) for node, own in enumerate(steps)]
        return [site.result() for site in sites]


def one_misses_a_sum_that_the_others_have():
    wait = MeshHop.wait

    def wait_in_vain(hop):
        wait(hop)
        if _site.optimizer.steps == 5:
            if _site.node == 2:
                with hop._driver.turn() as protocol:
                    protocol.miss()
                raise Missed
            time.sleep(0.5)  # so all halt at the same step

    MeshHop.wait = wait_in_vain
    return together([8] * 3)


def test_sites_hold_one_model_after_only_some_have_had_a_sum():
    first, *others = spawn(1, one_misses_a_sum_that_the_others_have)[0]
    assert first.any() and all(torch.equal(first, other) for other in others)


def one_leaves(delay):
    return together([10, 250, 250, 250, 250], delay=delay)[1:]


@pytest.mark.slow
@pytest.mark.parametrize("delay", [0, 2])
def test_the_survivors_solve_their_own_problem(delay):
    first, *others = spawn(1, one_leaves, delay)[0]
    assert all(torch.equal(first, other) for other in others)
    torch.testing.assert_close(first, sum(map(target, range(1, 5))) / 4, rtol=0, atol=1e-4)


def one_leaves_and_returns():
    """With a stepsize of 1, x is the mean of the live nodes' terms. Returns node 0's, by step."""
    warnings.simplefilter("ignore")
    peers, seen, last = free_addresses(4), {}, [10**6]

    def live(node, leaves_at=10**6):
        network = dm.Network(dm.graphs.ring(), peers=peers, node=node, links="slow")
        x = torch.zeros(130, dtype=torch.float64, requires_grad=True)
        optimizer = dm.Minimax(x, None, dm.methods.dgda(1.0), network)
        while (step := optimizer.steps) < min(leaves_at, last[0]):
            x.grad = x.detach() - (step + 1) * target(node)[0]
            optimizer.step()
            if node == 0:
                seen[step] = x.detach().clone()
            elif node == 3 and 5 < step < leaves_at - 10:
                last[0] = min(last[0], step + 10)
            time.sleep(0.01)
        network.close()

    with ThreadPoolExecutor(4) as pool:
        others = [pool.submit(live, node) for node in range(3)]
        live(3, leaves_at=5)
        time.sleep(0.5)
        live(3)
        assert [each.result() for each in others] == [None] * 3
    return seen


def test_masked_sums_are_the_plain_ones_through_a_loss_and_a_return():
    seen, counts = spawn(1, one_leaves_and_returns)[0], []
    means = {count: sum(target(node)[0] for node in range(count)) / count for count in (3, 4)}
    for step, x in seen.items():
        fits = [n for n, mean in means.items() if (x / (step + 1) - mean).abs().max() < 1e-9]
        assert fits or x.equal(seen[step - 1]), "only the step of a loss may stand still"
        counts += fits
    assert [n for n, _ in itertools.groupby(counts)] == [4, 3, 4] and len(counts) >= len(seen) - 2
