"""Sockets and threads: back-pressure, a thread that fails, and where a site listens."""

import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from sites import SECRET, free_addresses

import dminimax as dm
from dminimax.comm.mesh import driver, port
from dminimax.comm.mesh.addresses import read_listing
from dminimax.comm.mesh.protocol import Protocol


def joined(peers, node):
    network = dm.Network(dm.graphs.ring(), peers=peers, node=node, deadline=1, timeout=20)
    return network, dm.Minimax(torch.zeros(1, requires_grad=True), None, dm.methods.dgda(), network)


@pytest.fixture
def pair():
    with ThreadPoolExecutor(2) as pool:
        sites = list(pool.map(joined, [free_addresses(2)] * 2, range(2)))
    yield sites
    for network, _ in sites:
        network.close()


@pytest.mark.parametrize("secret", ["", SECRET])
def test_a_sender_that_outruns_its_reader_is_held_back_and_keeps_its_link(
    request, monkeypatch, secret
):
    monkeypatch.setenv("DMINIMAX_SECRET", secret)
    monkeypatch.setattr(driver, "_BACKLOG_BYTES", 2**20)
    fast, slow = (network.group._driver for network, _ in request.getfixturevalue("pair"))
    slow.most_bytes, blocks = 2**22, [memoryview(bytes([k]) * 2**19) for k in range(100)]
    sent = [fast.send(1, "model", [block]) for block in blocks]
    sender = threading.Thread(target=fast.flush, args=(sent,))
    sender.start()
    time.sleep(2)  # twice the deadline
    assert sender.is_alive()
    for block in blocks:
        has_come, early = slow.take(slow.expect(0, "model"))
        assert has_come and early.numpy().data == block
    sender.join()


def test_a_thread_that_fails_ends_the_step_with_its_error(pair, monkeypatch):
    monkeypatch.setattr(Protocol, "tick", lambda *_, **__: 1 / 0)
    with pytest.raises(dm.DminimaxError, match="ZeroDivisionError"):
        pair[0][1].step()


@pytest.mark.parametrize(
    ("resolved", "others", "expected"),
    [
        (["127.0.1.1"], "oslo.invalid:1", ""),
        (["127.0.1.1"], "paris.invalid:2", "127.0.1.1"),
        (["127.0.1.1", "192.0.2.1"], "oslo.invalid:1", "192.0.2.1"),
        (["2001:db8::1"], "oslo.invalid:1", "2001:db8::1"),
    ],
)
def test_a_site_listens_where_the_others_can_reach_it(monkeypatch, resolved, others, expected):
    families = [socket.AF_INET6 if ":" in each else socket.AF_INET for each in resolved]
    found = [(family, 0, 0, "", (each, 1)) for family, each in zip(families, resolved, strict=True)]
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: found)
    addresses = [*read_listing(["paris.invalid:1", others]).values()]
    family, host = port._interface(addresses[0], addresses)
    assert host == expected and (not host or family == families[resolved.index(host)])
