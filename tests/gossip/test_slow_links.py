"""Summed sketches. tests/methods/test_centralized.py has every method on a game that is exact."""

import copy
import math
import time

import numpy as np
import pytest
import torch
from commands import rows
from gossip.sketch_reference import Sketched
from spawning import spawn
from torch import nn

import dminimax as dm
from dminimax.gossip.bases import next_basis, noise
from dminimax.gossip.ranks import choose_matrices

NODES = 5
SHAPES, RANKS = [(130, 120), (7,), (20, 6, 3, 3), (5, 300), (10, 200)], [8, 0, 8, 0, 5]
CASES = {
    "dgda": ("dgda", {}),
    "delayed": ("dgda", {"delay": 2}),
    "overshooting": ("dgda", {}),
    "extragradient": ("extragradient", {}),
    "dm_hsgd": ("dm_hsgd", {}),
    "adamw": ("adamw", {}),
    "dadam": ("dadam", {"delay": 1}),
}
STEPS, RATES = 12, dict.fromkeys(CASES, 0.1) | {"overshooting": 1.2}


def targets(sample):
    rng = np.random.default_rng(sample)
    return [rng.normal(size=(NODES, *shape)) for shape in SHAPES]


class Pull:
    """Each node's tensors are drawn to random targets."""

    def __init__(self, case, wire, graph=dm.graphs.directed_ring):
        method, options = CASES[case]
        self.network = dm.Network(graph(NODES), rank=8, wire=wire, timeout=60, **options)
        count = len(self.network.hosted)
        self.xs = [torch.ones(count, *s, dtype=torch.float64, requires_grad=True) for s in SHAPES]
        method = getattr(dm.methods, method)(RATES[case], weight_decay=0)
        self.optimizer = dm.Minimax.for_nodes(self.xs, None, method, self.network, stacked=True)

    def play(self, until):
        def closure():
            for x, target in zip(self.xs, targets(self.optimizer.steps), strict=True):
                x.grad = x.detach() - torch.from_numpy(target[list(self.network.hosted)])

        while self.optimizer.steps < until:
            self.optimizer.step(closure)
        return torch.cat([x.detach().flatten(1) for x in self.xs], 1)


def reference(case):
    method, options = CASES[case]
    first, second = (
        Sketched(SHAPES, RANKS, fades="adam" not in method, **options) for _ in range(2)
    )
    x = before = [np.ones(shape) for shape in SHAPES]
    kept = [0.0] * len(x)
    for step in range(1, STEPS + 1):

        def gradient(point, sketched, step=step):
            return sketched(
                [z - each.mean(0) for z, each in zip(point, targets(step), strict=True)]
            )

        def moved(direction, x=x):
            return [z - RATES[case] * each for z, each in zip(x, direction, strict=True)]

        g = gradient(moved(gradient(x, second)) if method == "extragradient" else x, first)
        if method == "dm_hsgd":
            old = gradient(before, second) if step > 1 else kept
            g = kept = [new + 0.9 * (u - then) for new, u, then in zip(g, kept, old, strict=True)]
        elif "adam" in method:  # with no momentum of its own
            kept = [0.999 * v + 0.001 * new**2 for v, new in zip(kept, g, strict=True)]
            g = [
                new / (np.sqrt(v / (1 - 0.999**step)) + 1e-8)
                for v, new in zip(kept, g, strict=True)
            ]
        before, x = x, moved(g)
    assert first.has_faded or case != "overshooting"
    return np.concatenate([z.ravel() for z in x])


def play_all():
    """Each run is also taken back to a state in which sums are in flight."""
    results = {}
    for case in CASES:
        for wire in ("exact", "int16"):
            game = Pull(case, wire)
            game.play(4)
            state, end = game.optimizer.state_dict(), game.play(STEPS)
            game.optimizer.load_state_dict(state)
            results[case, wire] = {"state": state, "end": end, "again": game.play(STEPS)}
            game.network.close()
    return results


@pytest.fixture(scope="module")
def runs():
    return [[play_all()], spawn(4, play_all)]


@pytest.mark.parametrize("case", CASES)
def test_the_iterates_are_those_of_the_dense_reference(runs, case):
    expected = np.tile(reference(case), (NODES, 1))
    exact, rounded = (runs[0][0][case, wire]["end"].numpy() for wire in ("exact", "int16"))
    np.testing.assert_allclose(exact, expected, rtol=0, atol=1e-6)
    assert 0 < np.linalg.norm(rounded - exact) < 0.05 * np.linalg.norm(exact - 1)


@pytest.mark.parametrize("wire", ["exact", "int16"])
@pytest.mark.parametrize("case", CASES)
def test_no_bit_depends_on_the_placement_the_graph_or_a_resume(runs, case, wire):
    (alone,), ranks = ([rank[case, wire] for rank in each] for each in runs)
    for key in ("end", "again"):
        assert torch.equal(torch.cat([rank[key] for rank in ranks]), alone["end"])
    game, nodes = Pull(case, wire), {n: s for r in ranks for n, s in r["state"]["nodes"].items()}
    game.optimizer.load_state_dict(ranks[0]["state"] | {"nodes": nodes})
    assert torch.equal(game.play(STEPS), alone["end"])
    assert torch.equal(Pull(case, wire, dm.graphs.star).play(STEPS), alone["end"])


def trained(deal, wire, nodes=4, **options):
    torch.manual_seed(0)
    first = nn.Sequential(nn.Linear(100, 150), nn.Tanh(), nn.Linear(150, 20)).double()
    start = nn.utils.parameters_to_vector(first.parameters()).detach()
    models = [first, *(copy.deepcopy(first) for _ in range(nodes - 1))]
    network = dm.Network(dm.graphs.ring(nodes), rank=8, wire=wire)
    optimizer = dm.Minimax.for_nodes(models, None, dm.methods.dadast(0.3, **options), network)
    for _ in range(12):
        labels = torch.randint(20, (32,))
        inputs = torch.randn(32, 100, dtype=torch.float64) + labels[:, None] / 10
        optimizer.zero_grad()
        for model, own in zip(models, deal(labels).chunk(nodes), strict=True):
            nn.functional.cross_entropy(model(inputs[own]), labels[own]).backward()
        optimizer.step()
    return nn.utils.parameters_to_vector(first.parameters()).detach() - start


@pytest.mark.parametrize(("wire", "rounding"), [("exact", 1e-8), ("int16", 2e-2)])
def test_another_deal_of_the_samples_changes_the_iterates_by_rounding_alone(wire, rounding):
    mixed = trained(lambda _: torch.arange(32), wire, clip_norm=2.0)
    for nodes in (4, 8):
        by_label = trained(torch.argsort, wire, nodes, clip_norm=2.0)
        assert (by_label - mixed).norm() < rounding * mixed.norm()


def test_the_worst_node_is_found():
    """The worst of (x − c)², for c = 0, 0.2 and 2, is least at 1, and their mean at 0.73."""
    x, y = (
        torch.zeros(3, 140, 140, requires_grad=True),
        torch.full((3, 3), 1 / 3, requires_grad=True),
    )
    network, method = dm.Network(dm.graphs.one_peer(3), links="slow"), dm.methods.dgda(0.03, 0.03)
    optimizer = dm.Minimax.for_nodes(
        x, y, method, network, project_y=dm.sets.Simplex(), stacked=True
    )
    for _ in range(800):
        optimizer.zero_grad()
        losses = 4 + (x.sum((1, 2)) / 140 - torch.tensor([0, 0.2, 2])) ** 2
        (3 * y.diagonal() @ losses).backward()
        optimizer.step()
    assert x[0].sum().item() / 140 == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize(
    ("problem", "keys"),
    [("quadratic", {"method": "auto", "nodes": 7}), ("bilinear", {"method": "extragradient"})],
)
def test_a_small_game_is_solved_exactly(tmp_path, problem, keys):
    keys |= {"steps": 600, "log_every": 600, "eval_every": 0}
    dm.train(problem, links="slow", out=tmp_path / "slow", **keys)
    dm.train(problem, graph="centralized", out=tmp_path / "fast", **keys)
    slow, fast = (rows(tmp_path / name)[-1]["grad_norm_sq"] for name in ("slow", "fast"))
    assert slow == pytest.approx(fast, rel=1e-6, abs=1e-24)


def stacked(shapes, method, **options):
    xs = [torch.zeros(4, *shape, requires_grad=True) for shape in shapes]
    sets = {"project_x": options.pop("project_x", None)}
    network = dm.Network(dm.graphs.one_peer(4), **options)
    return dm.Minimax.for_nodes(xs, None, method, network, stacked=True, **sets), xs


def test_what_is_kept_in_a_set_is_exact():
    optimizer, (x,) = stacked(
        [(150, 150)], dm.methods.dgda(1.0), links="slow", project_x=dm.sets.Box(-1, 1)
    )
    x.grad = torch.randn(x.shape, generator=torch.Generator().manual_seed(0))
    expected = (-x.grad.mean(0)).clamp(-1, 1)
    optimizer.step()
    torch.testing.assert_close(x[0].detach(), expected)


def test_a_matrix_that_is_steep_in_all_directions_is_solved_at_a_centralized_stepsize():
    """Each direction waits 16 steps, and so would be moved 8 times as far as its minimum."""
    torch.manual_seed(0)
    optimizer, (x,) = stacked([(130, 130)], dm.methods.sgd(0.5), rank=8)
    targets = torch.randn_like(x)
    for _ in range(400):
        x.grad = x.detach() - targets
        optimizer.step()
    torch.testing.assert_close(x.detach(), targets.mean(0).expand_as(x), rtol=0, atol=0.01)


def test_no_gradient_is_lost_when_a_parameter_is_unfrozen_and_a_frozen_one_stays():
    shapes = [(150, 150), (70_001,), (40, 40)]
    late, *xs = (torch.zeros(4, *shape) for shape in shapes)
    network = dm.Network(dm.graphs.one_peer(4), links="slow")
    given = [late, *(x.requires_grad_() for x in xs)]
    optimizer = dm.Minimax.for_nodes(given, None, dm.methods.dgda(1.0), network, stacked=True)
    generator, totals = torch.Generator().manual_seed(0), [0, 0, 0]
    for step in range(200):
        late.requires_grad_(step >= 2)
        xs[1].requires_grad_(step < 4)
        for index, x in enumerate(given):
            x.grad = (
                torch.randn(x.shape, generator=generator) * (step < 5) if x.requires_grad else None
            )
            totals[index] -= 0 if x.grad is None else x.grad.mean(0)
        if step == 4:
            frozen = xs[1].detach().clone()
        optimizer.step()
    assert torch.equal(xs[1], frozen)
    for x, total in zip(given[:2], totals, strict=False):
        assert (x[0] - total).norm() < 0.02 * total.norm()


def block(width):
    matrices = [(3 * width, width), (width, width), (4 * width, width), (width, 4 * width)]
    return [*matrices, *((rows,) for rows, _ in matrices), *[(width,)] * 4]


MODELS = {
    "an MLP": [(1024, 784), (1024,), (1024, 1024), (1024,), (10, 1024), (10,)],
    "a narrow transformer": [(256, 128), *block(128) * 5, (256, 128)],
    "convolutions": [(128, 128, 3, 3), (128,), (128,)] * 8,
    "one vector": [(1_000_003,)],
}


@pytest.mark.parametrize("model", MODELS)
def test_a_million_parameters_take_under_a_fiftieth_of_the_bytes(model):
    optimizer, xs = stacked(MODELS[model], dm.methods.adamw(), links="slow")
    sent, size = [], sum(map(math.prod, MODELS[model]))
    for x in xs:
        x.grad = torch.randn(x.shape, generator=torch.Generator().manual_seed(0))
    for _ in range(6):
        optimizer.step()
        sent.append(optimizer._engine.executor.state.bytes_sent())
    assert size > 10**6 and 0 < (sent[-1] - sent[-3]) / 2 < 8 * size / 50


def test_the_rank_follows_the_shape():
    shapes = [(64, 64), (1024, 1024), (4096, 4096), (10, 1024), (8, 1024), (32, 32)]
    for rank, expected in (("auto", [8, 8, 32, 5]), (2, [2, 2, 8, 2])):
        matrices = choose_matrices({"x": shapes}, {"x": [False] * 6}, rank)
        assert [matrix.rank for matrix in matrices] == expected
    (small,) = choose_matrices({"x": [(200, 200)]}, {"x": [False]}, "auto")
    assert small.rank == 64


@pytest.mark.parametrize("directions", [1, 3, 16])
def test_hosts_that_round_differently_keep_the_same_bases(directions):
    """Each host keeps its own lasting directions, so a difference in them must not grow."""
    torch.manual_seed(0)
    lasting = [torch.zeros(4, 60, dtype=torch.float64)] * 2
    for turn in range(300):
        last = torch.randn(16, directions).double() @ torch.randn(directions, 60).double()
        lasting[1] = lasting[1] * (1 + 1e-15 * torch.randn(4, 60).double())
        stir = noise(turn, last.numel()).view_as(last)
        bases, lasting[:] = zip(*(next_basis(last, own, stir) for own in lasting), strict=True)
        assert (bases[0] - bases[1]).abs().max() < 1e-6


def steps_of_own_optimizers():
    """The second step's size over the first's, when the second gradient is zero."""
    found = []
    for kind, options, rank in (
        (torch.optim.Adam, {}, 8),
        (torch.optim.Adam, {}, 16),
        (torch.optim.Adam, {"betas": (0.5, 0.999)}, 64),
        (torch.optim.SGD, {"momentum": 0.5}, 8),
    ):
        x = [torch.zeros(shape, requires_grad=True) for shape in ((150, 150), (1,))]
        inner, network = kind(x, 0.1, **options), dm.Network(dm.graphs.ring(), rank=rank)
        optimizer, points = dm.Minimax.from_optimizers(inner, None, network), []
        for push in (1.0, 0.0):
            x[1].grad = torch.tensor([push])
            optimizer.step()
            points.append(x[1].item())
        found.append((points[1] / points[0] - 1, inner.param_groups[0].get("betas")))
    return found


def test_a_users_adam_has_less_momentum_at_a_low_rank_but_keeps_its_betas():
    shares, betas = zip(*spawn(2, steps_of_own_optimizers)[0], strict=True)
    at_a_half = (0.25 / 0.75) / math.sqrt(0.999 / 1.999)
    assert shares == pytest.approx([0, at_a_half, at_a_half, 0.5], abs=1e-5)
    assert betas == ((0.9, 0.999), (0.9, 0.999), (0.5, 0.999), None)


def run_ahead(folder):
    """Rank 1 takes no step until rank 0 has taken all that need nothing of it."""
    network = dm.Network(dm.graphs.one_peer(), links="slow", delay=3, timeout=60)
    x = torch.zeros(5, requires_grad=True)
    optimizer, deadline = dm.Minimax(x, None, dm.methods.dgda(1.0), network), time.monotonic() + 30
    while network.rank == 1 and not (folder / "ahead").exists() and time.monotonic() < deadline:
        time.sleep(0.02)
    was_ahead = (folder / "ahead").exists()
    for step in range(1, 8):
        x.grad = torch.full_like(x, network.rank)
        optimizer.step()
        if step == 3:
            (folder / "ahead").touch()
    network.close()
    return was_ahead, x[0].item()


def test_no_step_waits_for_a_sum_of_the_last_few_steps(tmp_path):
    assert spawn(2, run_ahead, tmp_path)[1] == (True, -2.0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("problem", "metric"),
    [("auc", "auc"), ("group_dro", "worst_group_accuracy"), ("robust", "test_accuracy")],
)
def test_min_max_problems_end_where_centralized_training_does(tmp_path, problem, metric):
    keys = {"partition": "by_label", "nodes": 5, "steps": 400, "eval_every": 0}
    keys |= {"method": "dadast_adam", "lr_schedule": "cosine"}
    slow = dm.train(
        problem, "digits", links="slow", network={"rank": 8}, out=tmp_path / "slow", **keys
    )
    fast = dm.train(problem, "digits", graph="centralized", out=tmp_path / "fast", **keys)
    assert slow[metric] > fast[metric] - 0.03
