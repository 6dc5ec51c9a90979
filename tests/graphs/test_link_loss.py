import numpy as np
import pytest

from dminimax import graphs
from dminimax.errors import OptionError

BASES = {
    "ring": graphs.ring(8),
    "star": graphs.star(6),
    "directed_ring": graphs.directed_ring(5),
    "exponential": graphs.exponential(12),
    "one_peer": graphs.one_peer(8),
    "random_matchings": graphs.random_matchings(7),
    "lopsided": graphs.from_edges(np.argwhere(np.tri(6, k=1)), directed=True),
    "already_lossy": graphs.with_link_loss(graphs.exponential(6), 0.1),
}


@pytest.mark.parametrize("name", BASES)
def test_rounds_stay_doubly_stochastic_and_lose_the_asked_share(name):
    base = BASES[name]
    lossy = graphs.with_link_loss(base, 0.2, seed=1)
    whole, kept = (np.stack([g.matrix(round) for round in range(400)]) for g in (base, lossy))
    assert kept.min() >= 0
    np.testing.assert_allclose([kept.sum(axis=1), kept.sum(axis=2)], 1, rtol=0, atol=1e-14)
    links = ~np.eye(base.n, dtype=bool) & whole.any(axis=0)
    assert (kept[:, links] <= whole[:, links] + 1e-14).all()
    assert kept[:, links].sum() / whole[:, links].sum() == pytest.approx(0.8, abs=0.04)
    assert kept[:, links].any(axis=0).all()
    assert (lossy.period, lossy.edges()) == (None, base.edges())


def test_two_way_links_fail_both_ways_and_one_at_a_time():
    lossy = graphs.with_link_loss(graphs.ring(8), 0.2)
    rounds = [lossy.matrix(round) for round in range(100)]
    assert all(W.equal(W.T) for W in rounds)
    assert {len(lossy.links(round).weights) for round in range(100)} >= {10, 12, 14, 16}


def test_losses_depend_on_the_seed_and_the_round_alone():
    first, again, other = (
        graphs.with_link_loss(graphs.complete(8), 0.5, seed=seed) for seed in (1, 1, 2)
    )
    first.links(3)
    assert first.matrix(9).equal(again.matrix(9))
    assert not first.matrix(9).equal(other.matrix(9))
    assert first.fingerprint == again.fingerprint != other.fingerprint


def test_rho_estimates_the_mean_square_contraction():
    # A directed ring is either whole or, with probability p, the identity.
    base = graphs.directed_ring(4)
    assert graphs.with_link_loss(base, 0.3).rho == pytest.approx(0.3 + 0.7 * base.rho, abs=0.03)


def test_nothing_to_lose_leaves_the_graph_as_it_is():
    assert graphs.with_link_loss(graphs.ring(4), 0).period == 1
    assert graphs.with_link_loss(graphs.ring(), 0.5).sized(1).period == 1


@pytest.mark.parametrize("p", [-0.1, 1, "often"])
def test_bad_probability(p):
    with pytest.raises(OptionError, match=r"^link_loss must be"):
        graphs.with_link_loss(graphs.ring(), p)
