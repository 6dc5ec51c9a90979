import math
import pickle

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dminimax import graphs
from dminimax.errors import DminimaxError
from dminimax.graphs.description import describe

STATIC = ["ring", "directed_ring", "exponential", "complete", "dense", "grid", "torus", "star"]
PERIODIC = [*STATIC, "random", "one_peer"]


def product(graph):
    result = np.eye(graph.n)
    for round in range(graph.period):
        result = graph.matrix(round).numpy() @ result
    return result


@pytest.mark.parametrize(
    ("n", "norms"),
    [
        (4, (0.3333, 0.3333, 0.7071)),
        (20, (0.6667, 0.9674, 0.9877)),
        (50, (0.7143, 0.9947, 0.9980)),
        (100, (0.7500, 0.9987, 0.9995)),
    ],
)
def test_reference_spectra(n, norms):
    families = graphs.exponential, graphs.ring, graphs.directed_ring
    for family, norm in zip(families, norms, strict=True):
        assert math.sqrt(family(n).rho) == pytest.approx(norm, abs=5e-5)
        assert family(n).spectral_gap == pytest.approx(1 - norm, abs=5e-5)


@pytest.mark.parametrize("name", [*PERIODIC, "random_matchings"])
def test_every_small_size_is_doubly_stochastic_and_matches_its_links(name):
    for n in range(1, 20):
        graph = getattr(graphs, name)().sized(n)
        edges = set(map(tuple, graph.edges()))
        for round in range(graph.period or 3):
            W, (receivers, senders, weights) = graph.matrix(round).numpy(), graph.links(round)
            assert W.min() >= 0
            np.testing.assert_allclose([W.sum(axis=0), W.sum(axis=1)], 1, rtol=0, atol=1e-14)
            heard = (W > 0) & ~np.eye(n, dtype=bool)
            np.testing.assert_array_equal(np.nonzero(heard), [receivers, senders])
            assert (receivers.dtype, senders.dtype, weights.dtype) == ("int64", "int64", "float64")
            assert heard.sum(axis=1).max() <= graph.max_in_degree
            assert heard.sum(axis=0).max() <= graph.max_out_degree
            assert set(zip(senders, receivers, strict=True)) <= edges


@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(PERIODIC), st.integers(1, 70))
def test_rho_is_the_squared_norm_of_the_cycle(name, n):
    graph = getattr(graphs, name)(n)
    assert graph.rho == pytest.approx(np.linalg.norm(product(graph) - 1 / n, 2) ** 2, abs=1e-12)
    assert graph.rho < 1


def test_large_graphs_match_their_closed_forms():
    ring_norm = (1 + 2 * math.cos(2 * math.pi / 100_000)) / 3
    assert graphs.ring(100_000).spectral_gap == pytest.approx(1 - ring_norm, rel=1e-5)
    torus_norm = (3 + 2 * math.cos(2 * math.pi / 60)) / 5
    assert graphs.torus(3_000, rows=50).rho == pytest.approx(torus_norm**2, abs=1e-10)
    assert graphs.star(5_000).spectral_gap == pytest.approx(1 / 5_000)


def test_one_peer_is_exact_after_log2_n_rounds():
    graph = graphs.one_peer(16)
    assert (graph.period, graph.max_in_degree) == (4, 1)
    np.testing.assert_array_equal(product(graph), np.full((16, 16), 1 / 16))
    assert graph.matrix(4).equal(graph.matrix(0))


def test_shapes():
    assert graphs.directed_ring(3).edges() == [[0, 1], [1, 2], [2, 0]]
    assert [to for sender, to in graphs.exponential(9).edges() if sender == 0] == [1, 2, 4, 8]
    assert graphs.dense(20).max_in_degree == 10
    for graph, reference in [
        (graphs.grid(12), nx.grid_2d_graph(3, 4)),
        (graphs.grid(12, rows=6), nx.grid_2d_graph(6, 2)),
        (graphs.torus(20), nx.grid_2d_graph(4, 5, periodic=True)),
        (graphs.star(6), nx.star_graph(5)),
        (graphs.random(7, p=1), nx.complete_graph(7)),
    ]:
        assert graph.fingerprint == graphs.from_networkx(reference).fingerprint


def test_random_graph_joins_pairs_at_the_asked_rate():
    assert len(graphs.random(300, p=0.1).edges()) == pytest.approx(0.1 * 300 * 299, rel=0.05)


def test_random_matchings_pair_all_nodes_and_depend_on_the_round_alone():
    graph = graphs.random_matchings(10, seed=1)
    rounds = [graph.matrix(round) for round in range(200)]
    assert all((W.diagonal() == 0.5).all() and W.equal(W.T) for W in rounds)
    assert (sum(rounds) > 0).all()
    assert graphs.random_matchings(10, seed=1).matrix(77).equal(rounds[77])
    assert graph.rho == pytest.approx((10 - 2) / (2 * (10 - 1)), abs=0.05)


def test_fingerprints_tell_matrices_apart_and_ignore_names():
    assert graphs.ring(3).fingerprint == graphs.complete(3).fingerprint
    different = [getattr(graphs, name)(12) for name in [*PERIODIC, "random_matchings"]]
    different += [graphs.random(12, seed=1), graphs.random_matchings(12, seed=1), graphs.ring(13)]
    assert len({graph.fingerprint for graph in different}) == len(different)


def test_what_checkpoints_rely_on_never_changes():
    assert graphs.ring(20).fingerprint == "a8086b8eb84bb2f242503d4f79076c40"
    assert graphs.one_peer(20).fingerprint == "b8a28d706dd816277dec424763441ffc"
    assert graphs.random(20).fingerprint == "24579a4269d9e61259cd05aedb476028"
    assert graphs.random_matchings(20).fingerprint == "ea500e3472f9c4ec5b3bd060a36a1c64"
    lossy = graphs.with_link_loss(graphs.exponential(20), 0.2)
    assert lossy.fingerprint == "596c89088a7b827375091faf3cdc346c"
    assert graphs.random_matchings(6).links(3).senders.tolist() == [1, 0, 3, 2, 5, 4]
    assert [len(lossy.links(round).senders) for round in range(4)] == [86, 100, 76, 69]


@pytest.mark.parametrize(
    "make",
    [
        *(getattr(graphs, name) for name in [*PERIODIC, "centralized"]),
        lambda n: graphs.random(n, p=0.6, seed=5),
        lambda n: graphs.random_matchings(n, seed=5),
        lambda n: graphs.grid(n, rows=1),
        lambda n: graphs.torus(n, rows=4),
        lambda n: graphs.with_link_loss(graphs.grid(n, rows=4), 0.1, seed=3),
    ],
)
def test_a_resized_graph_keeps_its_family_and_options(make):
    expected = make(8)
    for graph in (make(12), make(None), make(None).sized(12), make(12).resized(4)):
        resized = pickle.loads(pickle.dumps(graph)).resized(8)
        assert (resized.name, resized.fingerprint) == (expected.name, expected.fingerprint)
        assert resized.averages_gradients == (resized.name == "centralized")


def test_some_graphs_cannot_be_resized():
    own = graphs.from_edges([[0, 1], [1, 2]])
    assert own.resized(2) is None
    assert graphs.with_link_loss(own, 0.1).resized(2) is None
    assert graphs.grid(12, rows=3).resized(11) is None
    assert graphs.random(400, p=0.02).resized(20) is None


def test_unsized_graphs_keep_their_options_through_pickle():
    graph = pickle.loads(pickle.dumps(graphs.with_link_loss(graphs.grid(rows=2), 0.1, seed=3)))
    expected = graphs.with_link_loss(graphs.grid(12, rows=2), 0.1, seed=3)
    assert graph.n is None
    assert graph.sized(12).fingerprint == expected.fingerprint


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: graphs.ring(0), "n must be at least 1"),
        (lambda: graphs.ring(2.5), "n must be a whole number"),
        (lambda: graphs.ring(10**9), "n must be at most 1,000,000"),
        (lambda: graphs.complete(100_000), "the limit is 10,000,000"),
        (lambda: graphs.ring(4).sized(5), "has 4 nodes, but nodes is 5"),
        (lambda: graphs.ring().rho, "no size yet"),
        (lambda: graphs.ring().matrix(), "no size yet"),
        (lambda: graphs.grid(10, rows=3), "3 does not divide 10"),
        (lambda: graphs.random(50, p=0.001), "p is too small"),
        (lambda: graphs.random(p=2), "p must be at most 1"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(DminimaxError, match=message):
        make()


def test_description():
    assert describe(graphs.ring(20)).splitlines() == [
        "graph         ring (static)",
        "nodes         20",
        "links         40, counting each direction",
        "in-degree     2",
        "out-degree    2",
        "‖W − J‖₂      0.9674",
        "ρ_W           0.9358 (the norm squared)",
        "spectral gap  0.03263",
    ]
    assert "1 to 5" in describe(graphs.star(6))
    assert "0.999987" in describe(graphs.ring(1_000))
    assert "over 4 rounds" in describe(graphs.one_peer(16))
    assert "ρ_W           about 0." in describe(graphs.random_matchings(4))
