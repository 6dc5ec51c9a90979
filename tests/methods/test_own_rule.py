"""The example rule gets from the executor all that the built-in ones do."""

import runpy
from pathlib import Path

import pytest
import torch
from commands import QUADRATIC, assert_same_run, rows, train

import dminimax as dm

EXAMPLE = Path(__file__).parents[2] / "examples" / "own_method.py"
AdaBelief = runpy.run_path(str(EXAMPLE))["AdaBelief"]


def test_it_follows_its_equations():
    assert len(EXAMPLE.read_text().splitlines()) <= 30
    graph, x = dm.graphs.ring(4), torch.ones(4, 3, dtype=torch.float64, requires_grad=True)
    method = AdaBelief(lr_x=0.1, beta1=0.5)
    optimizer = dm.Minimax.for_nodes(x, None, method, dm.Network(graph), stacked=True)
    W, z, m, v = graph.matrix(), x.detach().clone(), 0, 0
    for t in range(1, 5):
        x.grad = g = torch.arange(1.0, 13).view(4, 3) * z
        optimizer.step()
        m = 0.5 * m + 0.5 * g
        v = W @ (0.999 * v + 0.001 * ((g - m) ** 2 + 1e-16))
        z = W @ (z - 0.1 * m / (1 - 0.5**t) / (v / (1 - 0.999**t)).sqrt())
    torch.testing.assert_close(x.detach(), z)


def test_the_command_runs_it_over_a_narrow_wire_and_resumes(tmp_path):
    (tmp_path / "own_method.py").write_text(EXAMPLE.read_text())
    words = (*QUADRATIC, "method._target_=own_method.AdaBelief", "method.lr_x=0.01", "procs=2")
    words += ("network.wire=int8", "network.overlap=true", "project_y=ball", "method.lr_y=0.01")
    train(tmp_path, *words, "out=unbroken").succeeded()
    train(tmp_path, *words, "out=run", "steps=3").succeeded()
    train(tmp_path, "out=run", "resume=auto", "steps=6", "procs=2").succeeded()
    assert_same_run(tmp_path / "run", tmp_path / "unbroken")
    first, *_, last = rows(tmp_path / "run")
    assert last["grad_norm_sq"] < first["grad_norm_sq"]
    assert "did you mean beta1" in train(tmp_path, *words, "method.beat1=0.5").error()


class Sign(dm.methods.Rule):
    def direction(self, player):
        return player.gradient.sign()


class Stray(dm.methods.Rule):
    def update_coordinates(self, player):
        return {"mean": player.gradient}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: AdaBelief(beta1="high"), "beta1 must be|beta1 cannot be"),
        (Sign, "project_x cannot be a Ball under Sign"),
        (Stray, "the rule returns mean"),
    ],
)
def test_refusals(make, message):
    x, network = torch.ones(3, requires_grad=True), dm.Network(dm.graphs.ring())
    with pytest.raises(dm.DminimaxError, match=message):
        dm.Minimax(x, None, make(), network, project_x=dm.sets.Ball()).step()
