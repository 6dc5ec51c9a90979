import pytest
import torch
from torch.func import functional_call, stack_module_state, vmap

from dminimax.errors import DminimaxError
from dminimax.problems import Bilinear, Counterexample, Quadratic, Synthetic, TwoNode


@pytest.fixture(autouse=True)
def float64():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


def network(kind, nodes, **options):
    return [kind(node=node, nodes=nodes, **options) for node in range(nodes)]


def gradient(problem, x, y, batch=None):
    x, y = (torch.as_tensor(v).double().flatten().clone().requires_grad_() for v in (x, y))
    return torch.autograd.grad(functional_call(problem, {"x": x, "y": y}, (batch,)), (x, y))


def mean_gradient(problems, x, y):
    gradients = [gradient(problem, x, y) for problem in problems]
    return [torch.stack(player).mean(0) for player in zip(*gradients, strict=True)]


def value(problem, x, y):
    point = {"x": torch.tensor([x]), "y": torch.tensor([y])}
    return functional_call(problem, point, (None,)).item()


def test_two_node_is_the_papers_equation():
    x, y = 0.7, -1.3
    for problem, c in zip(network(TwoNode, 2), (1, 2), strict=True):
        expected = -0.45 * y**2 + 0.6 * y - x + c * x * y - c**2 * x**2 / 2
        assert value(problem, x, y) == pytest.approx(expected)


def test_synthetic_is_the_papers_equation():
    x, y = 0.7, -1.3
    constants = []
    for problem in network(Synthetic, 50):
        L = gradient(problem, 0, 0)[1].item()
        expected = -(y**2) / 2 + L * x * y - L**2 * x**2 / 2 - 2 * L * x + L * y
        assert value(problem, x, y) == pytest.approx(expected)
        constants.append(L)
    assert 1.5 < min(constants) < 1.7
    assert 2.3 < max(constants) < 2.5


def test_counterexample_starts_at_the_reference_gradient():
    problems = network(Counterexample, 3)
    gx, gy = mean_gradient(problems, problems[0].x.detach(), problems[0].y.detach())
    assert (gx**2 + gy**2).item() == pytest.approx(480355.3477, abs=1e-4)


@pytest.mark.parametrize(("alpha", "beta"), [(0.6, 0.4), (0.8, 0.1)])
def test_counterexample_cancels_locally_normalised_steps(alpha, beta):
    problems = network(Counterexample, 3, alpha=alpha, beta=beta)
    gx, gy = torch.tensor([gradient(p, p.x.detach(), p.y.detach()) for p in problems]).T
    assert (gx * (gx**2) ** -alpha).sum().abs() < 1e-12
    assert (gy * (gy**2) ** -beta).sum().abs() < 1e-12


@pytest.mark.parametrize("kind", [Quadratic, Bilinear])
@pytest.mark.parametrize("nodes", [1, 2, 16])
def test_the_saddle_point_is_stationary_and_away_from_the_start(kind, nodes):
    problems = network(kind, nodes, seed=3)
    x, y = problems[-1].saddle_point()
    assert torch.cat(mean_gradient(problems, x, y)).norm() < 1e-13
    assert (x.norm().item(), y.norm().item()) == pytest.approx((1, 1))
    torch.testing.assert_close(x, kind(nodes=5, seed=3).saddle_point()[0])
    assert not torch.allclose(x, kind(nodes=nodes, seed=4).saddle_point()[0])


@pytest.mark.parametrize(
    ("kind", "nodes"), [(TwoNode, 2), (Counterexample, 3), (Synthetic, 3), (Quadratic, 3)]
)
def test_phi_gradient_is_the_gradient_at_the_best_response(kind, nodes):
    problems = network(kind, nodes)
    x, y = torch.linspace(0.5, 2, len(problems[0].x)), torch.zeros_like(problems[0].y)
    for _ in range(45):
        y = y + mean_gradient(problems, x, y)[1]
    problems[1].x.data.copy_(x)
    torch.testing.assert_close(problems[1].phi_gradient(), mean_gradient(problems, x, y)[0])


def test_quadratic_nodes_differ_and_some_are_nonconvex():
    problems = network(Quadratic, 16)
    lowest = torch.stack([torch.linalg.eigvalsh(p.hessian[:10, :10])[0] for p in problems])
    assert lowest.min() < 0 < lowest.max()
    assert all(gradient(p, *p.saddle_point())[0].norm() > 0.1 for p in problems)
    assert torch.linalg.cond(torch.stack([p.hessian for p in problems]).mean(0)) < 4


def test_scale_and_distance_multiply():
    plain, scaled, far = (Quadratic(nodes=4, **o) for o in ({}, {"scale": 1e3}, {"distance": 100}))
    point = torch.ones(10), torch.ones(5)
    torch.testing.assert_close(gradient(scaled, *point)[0], 1e3 * gradient(plain, *point)[0])
    torch.testing.assert_close(far.saddle_point()[1], 100 * plain.saddle_point()[1])


@pytest.mark.parametrize("extragradient", [False, True])
def test_bilinear_needs_an_extragradient(extragradient):
    problems = network(Bilinear, 2, offset=1.0)
    x, y = torch.zeros(2, 5)
    for _ in range(60):
        gx, gy = mean_gradient(problems, x, y)
        if extragradient:
            gx, gy = mean_gradient(problems, x - 0.7 * gx, y + 0.7 * gy)
        x, y = x - 0.7 * gx, y + 0.7 * gy
    error = (torch.cat([x, y]) - torch.cat(problems[0].saddle_point())).norm()
    assert error < 0.1 if extragradient else error > 10
    assert problems[0].phi_gradient() is None


def test_noise_has_the_stated_variance_and_adds_to_the_gradient():
    torch.manual_seed(0)
    problem = Synthetic(nodes=1)
    draws = torch.stack([problem.noise() for _ in range(2000)])
    assert draws.var().item() == pytest.approx(0.1, rel=0.1)
    noisy, exact = (torch.cat(gradient(problem, 1, 2, batch)) for batch in (draws[0], None))
    torch.testing.assert_close(noisy - exact, draws[0])
    assert Quadratic(nodes=1).noise() is None


def test_vmap_gives_each_nodes_loss():
    problems = network(Quadratic, 4, noise=1.0)
    for problem in problems:
        torch.nn.init.normal_(problem.x)
    noises = torch.stack([problem.noise() for problem in problems])
    losses = vmap(lambda state, noise: functional_call(problems[0], state, (noise,)))(
        stack_module_state(problems), noises
    )
    expected = [problem.loss(noise) for problem, noise in zip(problems, noises, strict=True)]
    torch.testing.assert_close(losses, torch.stack(expected))


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        (TwoNode, {"nodes": 4}, "needs nodes=2, not 4"),
        (Counterexample, {"nodes": 2}, "needs nodes=3"),
        (Counterexample, {"alpha": 0.5}, "^alpha"),
        (Synthetic, {"nodes": 2, "noise": -1}, "^noise"),
        (Quadratic, {"nodes": 2, "node": 2}, "^node "),
        (Quadratic, {"nodes": 2, "scale": 0}, "^scale"),
        (Quadratic, {"nodes": 2, "dim_x": 10**6}, "the limit is"),
        (Bilinear, {"nodes": 2, "dim": 1.5}, "^dim"),
    ],
)
def test_bad_options_are_refused(kind, options, message):
    with pytest.raises(DminimaxError, match=message):
        kind(**options)
