"""Integers in fixed point, and their relay over a graph's links."""

import numpy as np
import pytest
from spawning import spawn

import dminimax as dm
from dminimax.comm.routes import mean_bytes_sent, route_over
from dminimax.gossip.fixed_point import FixedPoint

GRAPHS = [
    *map(dm.graphs.one_peer, (2, 3, 4, 7, 8, 64)),
    *(dm.graphs.directed_ring(9), dm.graphs.star(6), dm.graphs.grid(12), dm.graphs.random(20)),
]


def ways_of(graph, words):
    pairs = np.array(graph.edges())
    return [route_over(pairs, seat).of_sum(words) for seat in range(graph.size)]


@pytest.mark.parametrize("words", [5, 10**5])
@pytest.mark.parametrize("graph", GRAPHS, ids=repr)
def test_a_route_brings_every_term_once_to_every_seat_over_the_graphs_links(graph, words):
    n, ways = graph.size, ways_of(graph, words)
    links = {frozenset(edge) for edge in graph.edges()}
    (hops, width), sent = ways[0], 0
    is_whole = width == words
    held = np.repeat(np.eye(n, dtype=int)[:, None], n, 1)  # by seat and share, whose terms it has
    for turn in range(len(hops)):
        before = held.copy()
        for seat, (own, _) in enumerate(ways):
            for peer, shares in own[turn].receives:
                assert {seat, peer} in links
                assert dict(ways[peer][0][turn].sends)[seat].tolist() == shares.tolist()
                is_inwards = is_whole or turn < len(hops) // 2
                held[seat, shares] = before[peer, shares] + is_inwards * held[seat, shares]
            sent += 8 * width * sum(len(shares) for _, shares in own[turn].sends)
    assert ((held[range(n), range(n)] if is_whole else held) == 1).all()
    assert sent / n == mean_bytes_sent(words, n)


@pytest.mark.parametrize("graph", [dm.graphs.one_peer(64), dm.graphs.ring(10)], ids=repr)
def test_no_seat_of_an_even_graph_sends_more_than_twice_the_sum(graph):
    for hops, width in ways_of(graph, 64_000):
        assert width * sum(len(shares) for hop in hops for _, shares in hop.sends) < 2 * 64_000


def words_of(rank, count):
    return np.random.default_rng(rank).integers(-(2**63), 2**63, count)


def relayed():
    network, peers = dm.Network(dm.graphs.grid(6), timeout=60), set()
    processes, send = network.processes, network.processes.send
    processes.send = lambda tensor, peer, tag: peers.add(peer) or send(tensor, peer, tag)
    # The second is asked for, and then given up. Its tag is used again.
    small, unused = (network.group.relay(tag, 7, None) for tag in (1, 2))
    unused.abandon()
    large = network.group.relay(2, 30_001, None).start(words_of(network.rank, 30_001))
    return (
        small.start(words_of(network.rank, 7)).total().tolist(),
        large.total().tolist(),
        set(peers),
        list(network.hosted),
    )


def test_a_relay_sums_modulo_2_to_the_64_between_neighbours():
    results, edges = spawn(4, relayed), dm.graphs.grid(6).edges()
    for *totals, peers, hosted in results:
        for total in totals:
            assert (total == sum(words_of(rank, len(total)) for rank in range(4))).all()
        near = {receiver for sender, receiver in edges if sender in hosted}
        assert all(near & set(results[peer][-1]) for peer in peers)


class Summer:
    """Three nodes, with a tensor of each width."""

    def __init__(self):
        self.codec = FixedPoint([([37, 5], 16), ([9], 32), ([3], 64)], 3)
        self.levels, self.floors = np.zeros((2, 4))
        self.mended = 0

    def __call__(self, terms):
        words, rounded = zip(
            *(self.codec.encode(row[None], self.levels) for row in terms), strict=True
        )
        sums, is_wrong = self.codec.decode(sum(words), self.levels)
        rounded = np.vstack(rounded)
        if is_wrong.any():
            self.mended += 1
            self.floors[is_wrong] = self.codec.mend(sums, is_wrong, rounded, lambda words: words)
        self.codec.follow(sums, self.levels, self.floors)
        # What is rounded away stays with its node, so the sum must be that of the rest.
        np.testing.assert_allclose(sums, rounded.sum(0), rtol=0, atol=1e-11 * abs(terms).max())
        return sums


@pytest.mark.parametrize("scale", [1e-30, 1.0, 1e30])
@pytest.mark.parametrize("apart", [0, 1e6])
def test_a_sum_is_as_fine_however_far_its_terms_are_apart(scale, apart):
    add, rng = Summer(), np.random.default_rng(0)
    for _ in range(20):
        offsets, mean = rng.normal(size=(3, 54)), rng.normal(size=54)
        sums = add(scale * (mean + apart * (offsets - offsets.mean(0)))) / scale
        errors = np.split(abs(sums - 3 * mean), [42, 51])
        assert all(map(np.less, map(max, errors), (2.0**-7, 2.0**-20, 2.0**-25)))
    assert add.mended <= 2


def test_a_spike_is_summed_again_and_the_scale_comes_back():
    add, rng = Summer(), np.random.default_rng(0)
    for spike in (1, 1, 30, 1e4, 1, 1e25, *[1] * 15):
        terms = rng.normal(size=(3, 54))
        terms[0] *= spike
        sums = add(terms)
        if spike > 1:
            np.testing.assert_allclose(sums, terms.sum(0), atol=spike * 1e-2)
    np.testing.assert_allclose(sums, terms.sum(0), atol=0.2)
    assert add.mended == 4


def test_terms_that_cancel_exactly_are_seldom_summed_again():
    add = Summer()
    for _ in range(200):
        assert not add(np.outer([1.0, 2.0, -3.0], np.arange(54))).any()
    assert add.mended <= 8
