"""Minimax in an ordinary loop. On one node, `dgda` must be torch's own SGD."""

import copy
import warnings

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import dminimax as dm


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def minimax(x, y=None, method=None, **options):
    method = method or dm.methods.dgda(0.1, 0.2)
    return dm.Minimax(x, y, method, dm.Network(dm.graphs.ring()), **options)


def assert_same(model, twin):
    for ours, theirs in zip(model.state_dict().values(), twin.state_dict().values(), strict=True):
        torch.testing.assert_close(ours, theirs)


def train(model, optimizer, loss, before_step=lambda model: None, *, set_to_none=True):
    for step in range(3):
        torch.manual_seed(step)
        optimizer.zero_grad(set_to_none)
        loss(model).backward()
        before_step(model)
        optimizer.step()


def mlp():
    return nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 3))


def frozen():
    model = mlp()
    model[0].weight.requires_grad_(False)
    return model


def tied():
    model = mlp()
    model[2].weight = model[0].weight
    return model


def square(model):
    return model(torch.randn(4, 3, dtype=next(model.parameters()).dtype)).square().mean()


def gradient_penalty(model):
    inputs = torch.randn(4, 3, requires_grad=True)
    (slope,) = torch.autograd.grad(model(inputs).sum(), inputs, create_graph=True)
    return slope.square().sum()


def with_extra_passes(model):
    square(model).backward()
    with torch.no_grad():
        square(model)
    square(model)
    return square(model)


def look_up(table):
    return table(torch.tensor([1, 1, 4])).square().sum()


def convolve(model):
    return model(torch.randn(2, 2, 5, 5).to(memory_format=torch.channels_last)).sin().mean()


def channels_last():
    layers = nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.Conv2d(3, 2, 2)
    return nn.Sequential(*layers).to(memory_format=torch.channels_last)


MODELS = {
    "missing gradients": (mlp, lambda model: square(model[0])),
    "frozen": (frozen, square),
    "tied": (tied, square),
    "sparse alone": (lambda: nn.Embedding(6, 2, sparse=True), look_up),
    "sparse among dense": (
        lambda: nn.Sequential(nn.Embedding(6, 2, sparse=True), nn.Linear(2, 2)),
        look_up,
    ),
    "channels_last": (channels_last, convolve),
    "double backward": (mlp, gradient_penalty),
    "extra passes": (mlp, with_extra_passes),
    "recurrent": (lambda: nn.LSTM(3, 2), lambda model: model(torch.randn(4, 3))[0].sum()),
    "spectral norm": (lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(3, 2)), square),
    "bfloat16": (lambda: mlp().bfloat16(), square),
}


@pytest.mark.parametrize("given", [lambda m: m, nn.Module.parameters], ids=["module", "generator"])
@pytest.mark.parametrize("name", MODELS)
def test_ordinary_models_train_as_under_sgd(name, given):
    make, loss = MODELS[name]
    model = make()
    twin = copy.deepcopy(model)
    train(model, minimax(given(model)), loss)
    train(twin, torch.optim.SGD(twin.parameters(), 0.1), loss)
    assert_same(model, twin)


def clip_gradients(model):
    nn.utils.clip_grad_norm_(model.parameters(), 0.01)


def clip_weights(model):
    for parameter in model.parameters():
        parameter.data = parameter.data.clamp(-0.1, 0.1)


@pytest.mark.parametrize("set_to_none", [True, False])
@pytest.mark.parametrize("meddle", [clip_gradients, clip_weights])
def test_changes_between_backward_and_step_count(meddle, set_to_none):
    model = mlp()
    twin = copy.deepcopy(model)
    train(model, minimax(model), square, meddle, set_to_none=set_to_none)
    train(twin, torch.optim.SGD(twin.parameters(), 0.1), square, meddle)
    assert_same(model, twin)


def test_dadam_is_torch_adam():
    model = mlp()
    twin = copy.deepcopy(model)
    train(model, minimax(model, method=dm.methods.dadam(0.01)), square)
    train(twin, torch.optim.Adam(twin.parameters(), 0.01), square)
    assert_same(model, twin)


@pytest.mark.parametrize("name", ["dadast", "dadast_adam_gt", "dposg", "dm_hsgd", "auto"])
def test_bfloat16_parameters_keep_wider_state(name):
    x = torch.ones(4, dtype=torch.bfloat16, requires_grad=True)
    method = getattr(dm.methods, name)(*[] if "auto" in name else [0.1])
    optimizer = minimax(x, method=method)

    def closure():
        x.grad = x.detach().clone()

    for _ in range(5):
        optimizer.step(closure)
    state = optimizer.state_dict()["nodes"][0]
    assert {name for name, t in state.items() if t.dtype == torch.bfloat16} == {"x", "y"}
    assert x.isfinite().all() and ("auto" in name or (x < 1).all())


def test_a_torch_optimizer_follows_a_tracked_gradient_in_bfloat16():
    x, y = (torch.ones(4, dtype=torch.bfloat16, requires_grad=True) for _ in "xy")
    optimizer = minimax(x, y, dm.methods.sgd(0.25, 0.5, gradient_tracking=True))
    (x @ y).backward()
    optimizer.step()
    assert (x.tolist(), y.tolist()) == ([0.75] * 4, [1.5] * 4)


def scalars():
    return torch.tensor(1.0, requires_grad=True), torch.tensor(2.0, requires_grad=True)


def test_x_descends_and_y_ascends_within_its_set():
    x, y = scalars()
    optimizer = minimax(x, y, project_y=lambda y: y.clamp(max=2.3))
    seen = []
    for _ in range(2):
        optimizer.zero_grad()
        (x * y).backward()
        optimizer.step()
        seen += [x.item(), y.item()]
    assert seen == pytest.approx([0.8, 2.2, 0.58, 2.3])


def test_a_loss_for_each_player_does_not_leak():
    x, y = scalars()
    optimizer = minimax(x, y)
    shared = (x * y).square()
    optimizer.backward(x_loss=shared, y_loss=10 * shared)
    optimizer.step()
    assert (x.item(), y.item()) == pytest.approx((1 - 0.1 * 8, 2 - 0.2 * 40))


def test_a_player_may_be_frozen_for_a_while():
    x, y = scalars()
    optimizer = minimax(x, y)
    y.requires_grad_(False)
    optimizer.backward(x_loss=x * y, y_loss=x * y)
    optimizer.step()
    assert (x.item(), y.item()) == pytest.approx((0.8, 2))


def test_the_closure_is_told_what_is_wanted():
    x, y = scalars()
    optimizer = minimax(x, y, dm.methods.dgda(critic_steps=2))
    asked = []

    def closure():
        asked.append(optimizer.request.players)
        optimizer.zero_grad()
        optimizer.backward(x_loss=x * y, y_loss=x * y)
        assert (x.grad is None) != (y.grad is None)
        return len(asked)

    assert optimizer.step(closure) == 1
    assert asked == ["y", "y", "x"]


def test_schedulers_set_each_player_s_rate():
    x, y = scalars()
    optimizer = minimax(x, y)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, [lambda k: 0.5**k, lambda k: k])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for _ in range(3):
            optimizer.zero_grad()
            (x + y).backward()
            optimizer.step()
            scheduler.step()
    assert (x.item(), y.item()) == pytest.approx((1 - 0.1 * 1.75, 2 + 0.2 * 3))


@pytest.mark.filterwarnings("ignore:a gradient was not finite")
@pytest.mark.parametrize("unscale_first", [False, True])
def test_a_grad_scaler_unscales_and_never_skips_the_step(unscale_first):
    x, _ = scalars()
    optimizer, scaler = minimax(x), torch.amp.GradScaler("cpu")
    for slope in (3.0, 1e38):
        optimizer.zero_grad()
        scaler.scale(slope * x).backward()
        if unscale_first:
            scaler.unscale_(optimizer)
        scaler.step(optimizer)
        scaler.update()
    metrics = optimizer.metrics()
    assert x.item() == pytest.approx(0.7)
    assert (metrics["gradient_calls"], metrics["skipped_gradients"]) == (2, 1)


def test_a_grad_scaler_finding_its_scale_is_not_divergence():
    model = mlp()
    optimizer, scaler = minimax(model), torch.amp.GradScaler("cpu", init_scale=2.0**35)
    for _ in range(30):
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.float16):
            loss = square(model)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
    assert 10 < optimizer.metrics()["skipped_gradients"] < 30


def test_a_reentrant_checkpoint_gives_one_player_its_gradients():
    model, y = mlp(), torch.ones(3, requires_grad=True)
    expected = torch.autograd.grad(model(y).sum(), list(model.parameters()))
    minimax(model, y).backward(x_loss=checkpoint(model, y, use_reentrant=True).sum())
    torch.testing.assert_close([p.grad for p in model.parameters()], list(expected))
    assert y.grad is None


def test_a_graph_from_before_the_step_is_refused():
    x, y = scalars()
    optimizer, stale = minimax(x, y), x * y
    optimizer.step()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        stale.backward()


def test_a_copy_of_the_model_goes_its_own_way():
    model = mlp()
    optimizer, start = minimax(model), model[0].weight.detach().clone()
    twin = copy.deepcopy(model)
    twin.load_state_dict(twin.state_dict(), assign=True)
    train(model, optimizer, square)
    assert torch.equal(twin[0].weight, start) and not torch.equal(model[0].weight, start)
    with pytest.raises(dm.DminimaxError, match="save its state_dict"):
        copy.deepcopy(optimizer)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda model: model.double(), "changed from torch.float32 .* to torch.float64"),
        (lambda model: model.load_state_dict(mlp().state_dict(), assign=True), "assign=True"),
    ],
)
def test_a_model_that_left_the_optimizer_is_noticed(change, message):
    model = frozen()
    optimizer = minimax(model.parameters())
    change(model)
    with pytest.raises(dm.DminimaxError, match=message):
        optimizer.step()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda m: minimax(m, m[0]), r"shape \[3, 3\] is given to both players"),
        (lambda m: minimax(m.requires_grad_(False)), "x has no parameter"),
        (lambda m: minimax(m, iter(())), "y is an empty iterator"),
        (lambda m: minimax([{"params": m[0]}, m[2]]), "each entry must be a dict"),
        (lambda m: minimax([{"params": m, "momentum": 0.9}]), "momentum in a group .* no effect"),
        (lambda m: minimax([{"params": m, "lr": -1}]), "lr must be at least 0"),
        (lambda m: minimax([{"params": m}, {"params": m[0]}]), "given to two groups"),
        (lambda m: minimax(m, 0.1), "holds a float"),
        (lambda m: minimax(m[0].weight * 2), "leaf"),
        (lambda m: minimax(nn.Sequential(m, mlp().double())), "x mixes"),
        (lambda m: minimax(nn.LazyLinear(2)), "lazy module"),
        (lambda m: minimax(m, method=dm.methods.dadast), "method must be like"),
        (lambda m: minimax(m, project_y=1.0), "project_y must be"),
        (lambda m: minimax(m).add_param_group({"params": [], "player": "z"}), "player cannot be"),
        (
            lambda m: dm.Minimax(m, None, dm.methods.dgda(), dm.Network(dm.graphs.ring(2))),
            "use Minimax.for_nodes",
        ),
    ],
)
def test_refusals(make, message):
    with pytest.raises(dm.DminimaxError, match=message):
        make(mlp())
