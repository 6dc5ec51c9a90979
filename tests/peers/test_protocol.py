"""The mesh's protocol in simulation, and the simulation against bugs that are planted for it."""

import inspect
import textwrap

import pytest
from peers import simulation

from dminimax.comm.mesh import protocol, view
from dminimax.comm.mesh.admission import Greeting
from dminimax.comm.mesh.lineup import Progress, without
from dminimax.comm.mesh.wiring import graph_over, pairs_over
from dminimax.graphs import grid, random, ring

RARE = ("without quorum", "improvised lineups", "lineups with closed sites")
BUGS = {
    "no quorum": (view.View.lineup, "not self.has_quorum", "False"),
    "the least work is kept": (view.View.lineup, "best = max(", "best = min("),
    "a lagging site keeps its state": (view.View.lineup, "s[:3] == best[:3]", "s[1] == best[1]"),
    "it begins before the others have the state": (
        protocol.Protocol._agree,
        "all(record.has_state for record in level)",
        "self.own.has_state",
    ),
    "two lineups in a round": (
        protocol.Protocol._agree,
        "if {record.lineup",
        "if 0 and {record.lineup",
    ),
    "an expelled site stays": (view.View.expelled, "return out & ", "return set() & "),
    "one member's word admits a key": (view.View.newcomers, "all(key in", "any(key in"),
    "it waits for a site that has halted": (
        protocol.Protocol.is_vain,
        "max(theirs.round,",
        "max(0,",
    ),
}


def test_histories_hold_the_invariants():
    seen = simulation.play(range(300))
    assert all(seen[kind] > 10 for kind in (*simulation.FAULTS, *simulation.EDITS, *RARE))


def test_only_a_site_with_a_link_to_the_first_calls_a_second_its_twin():
    """Any other may not yet have heard that the first has died."""
    world = simulation.World(0, 5, "star", faults=0, has_keys=False)
    world.play()

    def answer(node):
        protocol = world.sites[node].protocol
        protocol.heard(object(), "greeting", Greeting(2, "another process", {}, False))
        return next(each.value.declines for each in protocol.actions if each[1:2] == ("greeting",))

    assert (answer(0), answer(4)) == ("twin", "busy")


def test_a_quorum_of_one_keeps_the_most_work_once_a_lone_founder_has_been_joined():
    keys, states = ("a", "b", "c"), [Progress(411, work=411), *[Progress(301, work=602)] * 2]
    common = {"is_ready": True, "has_begun": True, "round": 1, "register": keys, "listed": keys}
    records = {
        node: view.Record(1, keys[node], without(range(3), [node]), progress=state, **common)
        for node, state in enumerate(states)
    }
    assert view.View(ring(1), 1, 0, records).lineup.holders == (1, 2)


@pytest.mark.slow
def test_more_histories_hold_the_invariants():
    assert simulation.play(range(300, 1500))["lineups"] > 1200


@pytest.mark.parametrize(
    ("family", "size"),
    [
        ("one_peer", 16),
        ("tree", 15),
        ("star", 12),
        pytest.param("ring", 60, marks=pytest.mark.slow),
    ],
)
def test_a_larger_network_regroups_and_keeps_only_the_links_that_it_needs(family, size):
    world = simulation.World(0, size, family, faults=0, has_keys=False)
    world.heals, world.forgets, world.latency = True, False, 0.002
    assert world.play()["lineups"] == 1
    world.strike("kill")
    world.faults = 2
    assert world.play()["lineups"] > 1
    settled = world.now + 3 * simulation.DEADLINE
    while world.now < settled:
        world.advance()
    links = {(node, other) for node, site in world.sites.items() for other in site.protocol.links}
    assert {pair for pair in links if pair[0] < pair[1]} == {
        *pairs_over(world.graph, (*range(size),))
    }


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_caught(monkeypatch, bug):
    method, right, wrong = BUGS[bug]
    function = getattr(method, "func", method)
    source, module = textwrap.dedent(inspect.getsource(function)), inspect.getmodule(function)
    assert right in source
    owner, name = function.__qualname__.split(".")
    planted = {}
    exec(
        source.replace(right, wrong).replace("@cached_property", "@property"), vars(module), planted
    )
    monkeypatch.setattr(getattr(module, owner), name, planted[name])
    with pytest.raises(AssertionError, match="history"):
        simulation.play(range(300))


def test_a_rebuilt_graph_keeps_its_options():
    live = tuple(range(1, 13))
    assert graph_over(random(13, p=0.9, seed=3), live).edges() == random(12, p=0.9, seed=3).edges()
    assert graph_over(grid(14, rows=2), live).edges() == grid(12, rows=2).edges()
