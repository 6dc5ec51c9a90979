"""The centralized graph is one node on the mean loss. So is links=slow, on a small game."""

import itertools

import pytest
import torch
from methods.cases import CASES, NODES, Case, Game, loss
from spawning import spawn

import dminimax as dm

CENTRALIZED = [Case(case.method, case.options, "centralized") for case in CASES if not case.network]
CENTRALIZED = list({str(case): case for case in CENTRALIZED}.values())
_GRAPHS = itertools.cycle(["cycle", "star", "one_peer", "matchings"])
CENTRALIZED += [Case(c.method, c.options, next(_GRAPHS), {"links": "slow"}) for c in CENTRALIZED]


class MeanGame(Game):
    def _closure(self):
        self.samples += not self.optimizer.request.same_sample
        self.optimizer.zero_grad()
        x, y = (player.expand(NODES, -1) for player in self._players())
        (loss(x, y, range(NODES), self.samples) / NODES).backward()


def final_rows(case, kind=Game):
    with kind(case) as game:
        game.play(case.steps)
        return game.rows()


def play_all():
    return [final_rows(case) for case in CENTRALIZED]


@pytest.fixture(scope="module")
def spread():
    return [torch.cat(ranks) for ranks in zip(*spawn(2, play_all), strict=True)]


@pytest.mark.parametrize("case", CENTRALIZED, ids=str)
def test_every_method_is_one_node_on_the_mean_loss(spread, case):
    expected = final_rows(Case(case.method, case.options, "alone"), MeanGame).expand(NODES, -1)
    torch.testing.assert_close(spread[CENTRALIZED.index(case)], expected, rtol=0, atol=1e-10)


def test_an_option_of_gossip_is_refused():
    with pytest.raises(dm.DminimaxError, match="wire has no effect on the centralized graph"):
        dm.Network(dm.graphs.centralized(2), wire="int8")
