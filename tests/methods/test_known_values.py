"""End points that were worked out apart from this code, on the paper's scalar problems."""

import numpy as np
import pytest
import torch
from methods import reference

import dminimax as dm


def column(*values):
    return torch.tensor(values, dtype=torch.float64)[:, None]


class ScalarGame:
    """Nodes with their gradients written out, so that long runs stay cheap."""

    def __init__(self, method, gradient, start, nodes, graph=dm.graphs.complete):
        self.gradient = gradient
        self.x, self.y = (column(*[value] * nodes).requires_grad_() for value in start)
        network = dm.Network(graph(nodes))
        self.optimizer = dm.Minimax.for_nodes(self.x, self.y, method, network, stacked=True)

    @torch.no_grad()
    def run(self, steps):
        for _ in range(steps):
            self.optimizer.step(self._set_gradients)
        return self.x.mean().item(), self.y.mean().item()

    def squared_gradients(self):
        return [g.mean().item() ** 2 for g in self.gradient(*self.run(0))]

    def _set_gradients(self):
        gradients = self.gradient(self.x.detach().numpy(), self.y.detach().numpy())
        self.x.grad, self.y.grad = map(torch.from_numpy, gradients)


_C = np.array([[1.0], [2.0]])


def two_node_gradient(x, y):
    return -1 + _C * y - _C * _C * x, -0.9 * y + 0.6 + _C * x


def two_node(method):
    return ScalarGame(method, two_node_gradient, (0, 0), 2)


def two_node_reference(name, options):
    W = np.full((2, 2), 0.5)
    return reference.Run(
        name,
        {"lr_x": 0.1, "lr_y": 0.1, **options},
        {"x": np.zeros((2, 1)), "y": np.zeros((2, 1))},
        lambda x, y, _: dict(zip("xy", two_node_gradient(x, y), strict=True)),
        lambda _: W,
        lambda y, stepsizes: y,
    )


def advance(run, steps):
    for _ in range(steps):
        run.step()
    return tuple(values.mean() for values in run.point().values())


def counterexample(method):
    a, b = 2**-5, 2**5
    q = 1 + 1 / a + 1 / b
    c = column(1, -q, -q).numpy()
    return ScalarGame(method, lambda x, y: (c * y - x, c * x - y), (1, -(1 + a) / (a + a / b)), 3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options", "after_ten", "end"),
    [
        ("dtiada", {}, (0.455229559944, 0.552755159399), (1.265616193851, 2.596971935786)),
        ("dadast", {}, (0.454540282271, 0.553509599290), (1.901870953103, 3.836451588505)),
        (
            "dadast",
            {"one_round": True},
            (0.452266607077, 0.551597564860),
            (1.897218132206, 3.828696887010),
        ),
    ],
)
def test_dadast_solves_two_nodes_where_dtiada_stalls(name, options, after_ten, end):
    game = two_node(getattr(dm.methods, name)(0.1, 0.1, **options))
    assert game.run(10) == pytest.approx(after_ten, abs=1e-11)
    assert game.run(490) == pytest.approx(
        advance(two_node_reference(name, options), 500), abs=1e-11
    )
    x, y = game.run(19_500)
    assert (x, y) == pytest.approx(end, abs=1e-10)
    residual = two_node_gradient(x, y)[0].mean() ** 2
    assert residual == pytest.approx(7.2e-2 if name == "dtiada" else 0, rel=0.01, abs=1e-24)


def test_dgda_runs_away_on_two_nodes():
    game = two_node(dm.methods.dgda(0.1, 0.1))
    distances = [abs(3 * y - 5 * x - 2) for x, y in (game.run(10), game.run(300))]
    assert distances[1] > 100 * distances[0]


def test_the_counterexample_freezes_dtiada_but_not_dadast():
    frozen = counterexample(dm.methods.dtiada(1, 1, init=0))
    assert frozen.run(200) == pytest.approx((1, -32))
    assert sum(frozen.squared_gradients()) == pytest.approx(480355.3477, abs=1e-3)
    tracked = counterexample(dm.methods.dadast(1, 1, init=0))
    tracked.run(2000)
    assert sum(tracked.squared_gradients()) == pytest.approx(3e-8, rel=0.2)


TIADA = (1.6767721832, 1.3340009148), (2.8454690684, 4.8401009029)
TIADA_ADAM = (3.4591458616, 1.4869747626), (20.5787924303, 26.5844035954)


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("dtiada", {"init": 0}, TIADA),
        ("dadast", {"init": 0}, TIADA),
        ("dadast", {"init": 0, "coordinatewise": True}, TIADA),
        ("dtiada_adam", {}, TIADA_ADAM),
        ("dadast_adam", {}, TIADA_ADAM),
    ],
)
def test_one_node_gives_the_values_of_the_tiada_authors(name, options, expected):
    method = getattr(dm.methods, name)(0.2, 0.2, **options)
    game = ScalarGame(method, lambda x, y: (2 * y - 4 * x, 2 * x - y), (1, 0.01), 1)
    assert game.run(10) == pytest.approx(expected[0], abs=1e-8)
    assert game.run(90) == pytest.approx(expected[1], abs=1e-8)


@pytest.mark.parametrize(
    ("name", "converges"), [("dgda", False), ("extragradient", True), ("dposg", True)]
)
def test_only_looking_ahead_solves_a_bilinear_game(name, converges):
    c = column(0.5, 1.5).numpy()
    game = ScalarGame(getattr(dm.methods, name)(0.4, 0.4), lambda x, y: (c * y, c * x), (1, 1), 2)
    distance = sum(map(abs, game.run(200)))
    assert distance < 1e-5 if converges else distance > 2


def unlike_nodes(method, scale=1.0, distance=1.0):
    """Three nodes on a line, one of them concave in x, whose mean is stationary at (d, d)."""
    a, pull = column(-1, 1, 3).numpy(), column(5, -2, -3).numpy()

    def gradient(x, y):
        dx, dy = x - distance, y - distance
        return scale * (a * dx + dy + pull), scale * (dx - (2 + a) * dy - pull)

    return ScalarGame(method, gradient, (0, 0), 3, dm.graphs.grid)


@pytest.mark.parametrize("distance", [1, 100])
def test_auto_is_exact_and_blind_to_the_scale_of_the_loss(distance):
    games = [unlike_nodes(dm.methods.auto(), scale, distance) for scale in (1, 1e-3, 1e3)]
    plain, *scaled = (game.run(20) for game in games)
    assert scaled == [pytest.approx(plain, rel=1e-9)] * 2
    assert games[0].run(1500) == pytest.approx((distance, distance), rel=1e-9)


def test_gradient_tracking_removes_the_bias_of_unlike_nodes():
    assert unlike_nodes(dm.methods.dadast_gt(0.3, 0.3)).run(1000) == pytest.approx((1, 1), abs=1e-8)
    assert unlike_nodes(dm.methods.dadast(0.3, 0.3)).run(1000) != pytest.approx((1, 1), abs=1e-3)


def test_y_moves_grow_under_dneada_alone_and_in_a_pair():
    nested, plain = dm.methods.dneada(critic_steps=4), dm.methods.dgda(critic_steps=4)
    steps = (1, 10, 11, 30, 31, 1000)
    for method in (nested, dm.methods.per_player(x=plain, y=nested)):
        assert [method.y_moves(step) for step in steps] == [1, 1, 2, 3, 4, 4]
    assert {plain.y_moves(step) for step in steps} == {4}


@pytest.mark.parametrize(
    ("name", "kappa", "b"), [("dgda", None, None), ("dneada", 0.1, None), ("dm_hsgd", None, 0.1)]
)
def test_the_saved_setup_has_kappa_and_b(name, kappa, b):
    described = getattr(dm.methods, name)().describe()
    assert (described["kappa"], described["b"]) == (kappa, b)
