"""The closing line on waiting."""

import pytest

from dminimax.launch.placing import waiting_report


@pytest.mark.parametrize(
    ("share", "network", "graph", "words"),
    [
        (0.1, {}, "ring", "took 10% of the steps' time."),
        (0.8, {}, "ring", "try links=slow."),
        (0.8, {}, "centralized", "try links=slow with graph=one_peer."),
        (0.8, {"delay": 3}, "ring", "raise network.local_steps from 4."),
        (0.8, {"rank": "auto"}, "ring", "try network.delay=4,"),  # the wait is four steps' work
        (0.5, {"rank": "auto", "delay": 2}, "ring", "try network.delay=4,"),
    ],
)
def test_a_long_wait_gets_a_remedy(share, network, graph, words):
    network = {"rank": 0, "delay": 0, "local_steps": 4} | network
    config = {"network": network, "graph": {"_target_": f"dminimax.graphs.{graph}"}}
    assert words in waiting_report(share, config)
