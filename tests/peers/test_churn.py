"""Sites as threads of one process, with links that lag and drop, and restarts at random."""

import math
import random
import sys
import threading
import time
import warnings

import pytest
import torch
from sites import free_addresses
from spawning import spawn

import dminimax as dm
from dminimax.comm.mesh.connection import Connection

SITES, FAULTS, PATIENCE = 5, 100, 60


class Life(threading.Thread):
    """Node k is drawn to the point k."""

    def __init__(self, peers, node):
        super().__init__(daemon=True)
        self.network = dm.Network(
            dm.graphs.ring(), peers=peers, node=node, deadline=1.2, links="slow"
        )
        self.node, self.step, self.last_step = node, 0, math.inf
        self.x = torch.zeros(1, dtype=torch.float64, requires_grad=True)
        self.start()

    def run(self):
        optimizer = dm.Minimax(self.x, None, dm.methods.dgda(0.02), self.network)
        while optimizer.steps < self.last_step:
            self.x.grad = self.x.detach() - self.node
            optimizer.step()
            self.step = optimizer.steps
            time.sleep(0.002)  # or the other threads seldom get their turn
        self.network.close()

    def drop_a_link(self, draw):
        if (driver := self.network.group._driver) is not None:
            with driver.turn() as protocol:
                if protocol.links:
                    draw.choice([*protocol.links.values()]).connection.interrupt()


def churn(seed):
    warnings.simplefilter("ignore")
    sys.setswitchinterval(1e-4)
    peers, draw = free_addresses(SITES), random.Random(seed)
    read_header = Connection.read_header

    def read_late(connection):
        header = read_header(connection)
        time.sleep(0.05 * (not is_calm and random.random() < 0.1))
        return header

    Connection.read_header, is_calm = read_late, False
    lives = [Life(peers, node) for node in range(SITES)]

    def wait_until(condition):
        latest = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < latest, [
                each.network.group._driver._protocol.status for each in lives
            ]
            time.sleep(0.01)

    for _ in range(FAULTS):
        time.sleep(draw.expovariate(1 / 0.05))
        life = draw.choice(lives)
        if draw.random() < 0.9:
            life.drop_a_link(draw)
        else:
            life.last_step = 0
            wait_until(lambda: not life.is_alive())  # noqa: B023
            lives[life.node] = Life(peers, life.node)
    is_calm = True
    wait_until(lambda: all(abs(life.x.item() - 2) < 1e-3 for life in lives))
    ends = [life.x.item() for life in lives]
    last_step = lives[0].step + 100  # or the last two would wait for a quorum
    for life in lives:
        life.last_step = last_step
    wait_until(lambda: not any(life.is_alive() for life in lives))
    return ends


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_no_order_of_faults_leaves_the_sites_waiting_or_off_their_optimum(seed):
    assert spawn(1, churn, seed)[0] == pytest.approx([2] * SITES, abs=1e-2)
