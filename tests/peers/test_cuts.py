"""Sites in network namespaces, between which packets vanish."""

import itertools
import sys
from types import SimpleNamespace

import pytest
from commands import FIXTURES
from faults.namespaces import Cluster
from sites import GAME, SECRET, Sites


class Hosts(Sites):
    def __init__(self, folder, count, *words):
        super().__init__(folder, count, *words)
        self.cluster = self.enter_context(Cluster(count, folder))
        (folder / "peers.txt").write_text("\n".join(f"host{node}:7000" for node in range(count)))

    def start(self, node):
        command = (sys.executable, "-m", "dminimax", "train", *self.words_of(node))
        variables = {"DMINIMAX_SECRET": SECRET, "PYTHONPATH": FIXTURES, "PAD": 0}
        process = self.cluster.start(f"host{node}", *command, **variables)
        self.commands[node] = SimpleNamespace(has_ended=lambda: process.poll() is not None)

    def log(self, node):
        return self.cluster.log(f"host{node}")


@pytest.mark.slow
def test_a_cut_link_is_gone_round_and_a_split_network_merges(tmp_path):
    with Hosts(tmp_path, 4, *GAME, "method=dadast_gt", "quorum=2", "checkpoint_every=50") as sites:
        sites.start_all().wait_for_step(3, 50)
        sites.cluster.cut("host0", "host3")
        sites.wait_for_step(3, sites.latest(3)["step"] + 200)
        assert sites.latest(3)["live_nodes"] == 4 and "lost" not in sites.log(1)

        across = list(itertools.product(("host0", "host1"), ("host2", "host3")))
        for ends in across:
            sites.cluster.cut(*ends)
        sites.wait_for_saddle(0, [0, 1])
        sites.wait_for_saddle(3, [2, 3])

        for ends in across:
            sites.cluster.mend(*ends)
        for node in range(4):
            sites.wait_for_saddle(node, [0, 1, 2, 3])
