import networkx as nx
import numpy as np
import pytest
import torch

from dminimax import graphs
from dminimax.errors import DminimaxError


def assert_doubly_stochastic(graph):
    W = graph.matrix().numpy()
    assert W.min() >= 0
    np.testing.assert_allclose([W.sum(axis=0), W.sum(axis=1)], 1, rtol=0, atol=1e-12)


def test_a_matrix_is_kept_as_given_in_any_container():
    W = [[0.5, 0.5, 0], [0.25, 0, 0.75], [0.25, 0.5, 0.25]]
    for container in (list, np.array, torch.tensor):
        assert graphs.from_matrix(container(W)).matrix().tolist() == W
    assert graphs.from_matrix([[1]]).rho == 0


def test_rounded_decimals_are_rebalanced():
    ring = graphs.ring(5)
    assert graphs.from_matrix(ring.matrix().round(decimals=3)).fingerprint == ring.fingerprint
    assert graphs.from_matrix(ring.matrix().float()).fingerprint == ring.fingerprint


def test_a_long_rounded_graph_is_rebalanced_where_sinkhorn_is_too_slow():
    lopsided = graphs.from_edges([(i, (i + 1) % 150) for i in range(150)] + [(0, 9)], directed=True)
    typed = lopsided.matrix().round(decimals=3)
    graph = graphs.from_matrix(typed)
    assert_doubly_stochastic(graph)
    assert (graph.matrix() - typed).abs().max() < 0.002


def test_undirected_edges_take_metropolis_weights_whatever_their_repeats():
    graph = graphs.from_edges([(0, 1), (1, 0), (1, 2), (2, 2), (1, 2)])
    np.testing.assert_allclose(graph.matrix() * 3, [[2, 1, 0], [1, 1, 1], [0, 1, 2]])


@pytest.mark.parametrize("n", [3, 10, 300])
def test_directed_edges_are_balanced_and_all_kept(n):
    edges = sorted([[i, (i + 1) % n] for i in range(n)] + [[0, 2]])
    graph = graphs.from_edges(edges, directed=True)
    assert_doubly_stochastic(graph)
    assert graph.edges() == edges
    assert graph.links(0).weights.min() > 0.1


def test_networkx_nodes_are_numbered_by_label():
    assert graphs.from_networkx(nx.Graph(["ca", "ba"])).edges() == graphs.star(3).edges()
    cycle = nx.cycle_graph(5, create_using=nx.MultiDiGraph)
    assert graphs.from_networkx(cycle).fingerprint == graphs.directed_ring(5).fingerprint
    assert graphs.from_networkx(nx.Graph([(0, "a")])).n == 2
    assert graphs.from_networkx(nx.empty_graph(1, create_using=nx.DiGraph)).n == 1


def test_a_sequence_is_accepted_exactly_when_its_product_contracts():
    random = np.random.default_rng(0)
    verdicts = set()
    for _ in range(300):
        n, period = random.integers(2, 7), random.integers(1, 4)
        cycle = [sum(random.permutation(np.eye(n)) for _ in range(2)) / 2 for _ in range(period)]
        rho = np.linalg.norm(np.linalg.multi_dot([*cycle[::-1], np.eye(n)]) - 1 / n, 2) ** 2
        verdicts.add(contracts := rho < 1 - 1e-9)
        if contracts:
            assert graphs.from_sequence(cycle).rho == pytest.approx(rho, abs=1e-12)
        else:
            with pytest.raises(DminimaxError, match=r"disconnected|does not mix"):
                graphs.from_sequence(cycle)
    assert verdicts == {True, False}


def test_a_repeated_cycle_has_the_same_fingerprint():
    graph = graphs.one_peer(4)
    first, second = graph.matrix(0), graph.matrix(1)
    assert graphs.from_sequence([first, second] * 2).fingerprint == graph.fingerprint
    assert graphs.from_sequence([second, first]).fingerprint != graph.fingerprint


@pytest.mark.parametrize(
    ("W", "message"),
    [
        ([[0.5, 0.5], [0.5, 0.4]], r"row 1 .* sums to 0\.9,"),
        ([[0.9, 0.1], [0.5, 0.5]], r"column 0 .* sums to 1\.4,"),
        ([[0.33] * 3] * 3, "more decimals"),
        ([[1.5, -0.5], [-0.5, 1.5]], r"row 0, column 1 .* is -0\.5"),
        ([[float("nan"), 1], [1, 0]], "is nan"),
        ([[1, 0], [0.0004, 0.9996]], "node 0 sends to node 1, but no path leads back"),
        ([[1, 0], [0, 1]], "disconnected: it has 2 parts"),
        ([[0, 1], [1, 0]], "periodic"),
        ([[0.5, 0.5]], "1 by 2"),
        ([[1], [0.5, 0.5]], "all of one length"),
        ([], "rows of numbers"),
        (None, "rows of numbers"),
    ],
)
def test_bad_matrices(W, message):
    with pytest.raises(DminimaxError, match=message):
        graphs.from_matrix(W)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: graphs.from_edges([(0, 1), (2, 3)]), "no path joins node 0 to node 2"),
        (lambda: graphs.from_edges([(1, 2), (2, 3)]), "ids count from 0"),
        (lambda: graphs.from_edges([(0, 1), (1, 2)], directed=True), "not strongly connected"),
        (lambda: graphs.from_edges([(0, 1.5)]), r"not 1\.5"),
        (lambda: graphs.from_edges([(0, 10**12)]), "from 0 to 999,999"),
        (lambda: graphs.from_edges([]), "pairs of node ids"),
        (lambda: graphs.from_networkx(nx.Graph()), "at least 1"),
        (lambda: graphs.from_networkx(nx.empty_graph(2)), "disconnected"),
        (lambda: graphs.from_networkx([(0, 1)]), "needs a networkx graph"),
        (lambda: graphs.from_sequence([]), "at least one matrix"),
        (lambda: graphs.from_sequence([np.eye(2), np.eye(3)]), "matrix 1 .* has 3 nodes"),
    ],
)
def test_other_refusals(make, message):
    with pytest.raises(DminimaxError, match=message):
        make()
