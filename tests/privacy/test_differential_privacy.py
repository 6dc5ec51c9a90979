"""The noise, the account, and an audit with planted rows."""

import json
import math
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from commands import Command, has_reached, train, wait_until
from scipy import stats
from sites import Sites
from torch import nn
from torch.utils.data import TensorDataset

import dminimax as dm
from dminimax.privacy import entropy, gradients

pytestmark = pytest.mark.usefixtures("in_tmp_path")
NODES, PLANTED = 4, 2000


class Recorder(dm.Problem):
    """Row k's gradient is −1 in coordinate k, so x counts how often each was drawn."""

    batchable = True

    def __init__(self):
        super().__init__()
        self.x = nn.Parameter(torch.zeros(PLANTED))

    def loss(self, batch):
        return -5 * self.x[batch[0].long()].sum()


def record(rows, steps=6, **keys):
    data = TensorDataset(torch.tensor(rows).float()[:, None])
    keys = {"nodes": NODES, "batch_size": 125, "privacy": {"epsilon": 2}, "out": "run"} | keys
    method = dm.methods.dgda(keys["batch_size"] * NODES)
    summary = dm.train(Recorder, (data, data), method=method, steps=steps, eval_every=0, **keys)
    ledger = json.loads(Path(keys["out"], "privacy/node-0.json").read_text())
    return torch.load(f"{keys['out']}/model.pt")["x"]["value"].double().numpy(), ledger, summary


@pytest.mark.parametrize(
    ("keys", "variance"),
    [
        ({}, NODES),
        ({"links": "slow"}, NODES / (NODES - 1)),
        ({"links": "slow", "privacy": {"epsilon": 2, "masks": False}}, NODES),
    ],
    ids=["gossip", "masked sums", "plain sums"],
)
def test_the_noise_has_the_size_that_the_mode_calls_for(keys, variance):
    x, ledger, _ = record(list(range(1000)), **keys)
    sigma, rate = ledger["plan"]["sigma"], ledger["plan"]["rate"]
    assert rate == 0.5 and x[1000:].var() == pytest.approx(6 * variance * sigma**2, rel=0.2)
    assert x[:1000].mean() == pytest.approx(6 * rate, abs=5 * x.std() / 1000**0.5)


def test_epsilon_is_that_of_a_second_accountant():
    from dp_accounting import dp_event, pld

    _, ledger, summary = record(list(range(1000)), steps=20, batch_size=25)
    plan, second = ledger["plan"], pld.PLDAccountant(value_discretization_interval=1e-3)
    second.compose(dp_event.GaussianDpEvent(ledger["census"] ** -0.5))
    step = dp_event.PoissonSampledDpEvent(plan["rate"], dp_event.GaussianDpEvent(plan["sigma"]))
    expected = second.compose(step, 20).get_epsilon(0.9e-5)
    assert expected <= summary["epsilon"] <= min(2, expected + 0.02) and expected > 1.95


def audited(**keys):
    """Steinke, Nasr and Jagielski's lower bound on ε from one run, at 99.9% confidence."""
    is_in = np.random.default_rng(0).random(PLANTED) < 0.5
    x, _, _ = record(np.flatnonzero(is_in).tolist(), links="slow", **keys)
    order = x.argsort()
    right = is_in[order[-200:]].sum() + (~is_in[order[:200]]).sum()
    chance = stats.beta.ppf(0.001, right, 400 - right + 1)
    return math.log(chance / (1 - chance))


def test_an_audit_finds_no_more_than_epsilon_and_finds_more_without_the_noise(monkeypatch):
    assert 0 < audited() <= 2
    monkeypatch.setattr(entropy, "normal", lambda shape: torch.zeros(shape, dtype=torch.float64))
    assert audited(out="bare") > 3


def test_two_runs_with_one_seed_differ():
    first, second = (record(list(range(1000)), steps=1, out=out)[0] for out in "ab")
    assert abs(np.corrcoef(first[1000:], second[1000:])[0, 1]) < 0.2


class Game(nn.Module):
    def __init__(self):
        super().__init__()
        self.x = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
        self.y = nn.Linear(3, 1)

    def forward(self, batch):
        return (self.x(batch[0]) * self.y(batch[0])).sum()


@pytest.mark.filterwarnings("ignore:Full backward hook")
@pytest.mark.parametrize("at_once", [True, False])
def test_rows_are_clipped_over_both_players_as_opacus_clips_them(at_once):
    import opacus

    torch.manual_seed(0)
    game, inputs = Game(), 3 * torch.randn(9, 3)
    found, _ = gradients.noisy_sum(
        game, lambda rows: (inputs[rows],), np.arange(9), 2.0, 0.0, at_once=at_once
    )
    options = {"noise_multiplier": 0, "max_grad_norm": 2.0, "expected_batch_size": 1}
    theirs = opacus.optimizers.DPOptimizer(torch.optim.SGD(game.parameters()), **options)
    opacus.GradSampleModule(game, loss_reduction="sum")((inputs,)).backward()
    theirs.pre_step()
    torch.testing.assert_close(
        [*found.values()], [p.grad for p in game.parameters()], atol=1e-5, rtol=1e-5
    )


def test_the_library_takes_private_steps_and_never_spends_twice():
    def start(**more):
        problem = Recorder()
        optimizer = dm.Minimax(problem.x, None, dm.methods.dgda(500), dm.Network(dm.graphs.ring(1)))
        data, terms = (
            TensorDataset(torch.arange(1000.0)[:, None]),
            {"rows": 1000, "batch_size": 500},
        )
        return problem, dm.Privacy(
            optimizer, problem, data, epsilon=2, steps=6, folder="spent", **terms | more
        )

    problem, privacy = start()
    for _ in range(4):
        privacy.step()
    sigma = json.loads(Path("spent/node-0.json").read_text())["plan"]["sigma"]
    assert problem.x[1000:].var().item() == pytest.approx(4 * sigma**2, rel=0.2)
    assert 1 < (earlier := privacy.epsilon) < 1.8 and start()[1].epsilon == earlier
    _, later = start()
    later.step(), later.step()
    privacy._budget.write()  # as it does at exit
    for each in (privacy, later, start()[1]):
        with pytest.raises(dm.DminimaxError, match="is spent"):
            each.step()
    with pytest.raises(dm.DminimaxError, match="another epsilon, delta"):
        start(delta=1e-3)


@pytest.mark.parametrize("positives", [0, 1])
def test_the_names_of_two_classes_do_not_show_whether_a_row_is_positive(positives):
    labels = ["yes"] * positives + ["no"] * (600 - positives)
    pd.DataFrame({"a": np.arange(600) % 7, "label": labels}).to_csv("t.csv", index=False)
    data, keys = {"name": "table", "path": "t.csv"}, {"nodes": 1, "steps": 1, "out": "run"}
    dm.train("group_dro", data, privacy={"epsilon": 30}, **keys)
    assert json.loads(Path("run/run.json").read_text())["encoding"]["class_names"] == ["no", "yes"]


def test_one_row_cannot_set_the_number_of_a_datasets_classes():
    data = TensorDataset(torch.randn(600, 2), torch.tensor([6, 1] + [0, 1] * 299))
    with pytest.raises(dm.DminimaxError, match="the class '6' has too few rows"):
        dm.train("group_dro", data, privacy={"epsilon": 3}, nodes=1, steps=1, out="run")


def write_sites(count, size=1500):
    for node in range(count):
        rng = np.random.default_rng(node)
        frame = pd.DataFrame(
            {"dose": rng.normal(5000, 1000, size), "ward": rng.choice([*"ab"], size)}
        )
        frame["label"] = 1 * (frame.dose > 5000)
        frame.loc[:5, "ward"] = "isolation"
        frame.to_csv(f"{node}.csv", index=False)
    return [
        "problem=group_dro",
        "data=table",
        "data.path={node}.csv",
        "partition=local",
        "privacy.epsilon=3",
    ]


@pytest.mark.slow
def test_the_census_is_noisy_and_steps_that_a_crash_drops_still_count(tmp_path):
    words = [*write_sites(2), "nodes=2", "steps=200", "log_every=10", "checkpoint_every=0"]
    words += ["problem.model=linear", "problem._target_=braked.GroupDRO", "out=run", "resume=auto"]
    Path("brake").touch()
    with Command(tmp_path, "train", *words):
        wait_until(lambda: has_reached(tmp_path / "run", 20))
    Path("brake").unlink()
    assert "ε is spent" in train(tmp_path, *words).succeeded().output
    summary = json.loads(Path("run/summary.json").read_text())
    assert summary["step"] <= 180 and 2.95 < summary["epsilon"] <= 3
    table = json.loads(Path("run/run.json").read_text())["standardisation"]
    assert "ward=isolation" not in table["features"] and 3000 < table["mean"][0] < 7000
    assert "steps was 200" in train(tmp_path, *words, "steps=400").error()
    assert (
        "epsilon was 3" in train(tmp_path, "out=run", "resume=auto", "privacy.epsilon=null").error()
    )
    assert train(tmp_path, "out=run", "resume=auto").succeeded()
    assert json.loads(Path("run/summary.json").read_text())["epsilon"] == summary["epsilon"]


@pytest.mark.slow
def test_among_peers_the_sites_stop_together_and_keep_their_metrics(tmp_path):
    words = [*write_sites(3), "links=slow", "steps=150", "problem._target_=braked.GroupDRO"]
    with Sites(tmp_path, 3, *words, "log_every=5", "checkpoint_every=10") as sites:
        Path("brake").touch()
        sites.start_all().wait_for_step(0, 15)
        sites.signal(0, signal.SIGKILL)
        sites.wait_for_live(1, [1, 2])
        sites.start(0)
        sites.wait_for_live(1, [0, 1, 2])
        Path("brake").unlink()
        summaries = sites.finish()
    assert len({(each["step"], each["epsilon"]) for each in summaries}) == 1
    assert len({each["loss"] for each in summaries}) == 3 and summaries[0]["epsilon"] <= 3
    assert min(each["test_accuracy"] for each in summaries) > 0.7


@pytest.mark.parametrize(
    ("problem", "keys", "cause"),
    [
        ({"name": "robust", "norm": "batch"}, {}, "batch norm"),
        ("gan", {}, "reads the data in prepare"),
        ("robust", {"best": True}, "best cannot go"),
        ("robust", {"method": "extragradient"}, "several gradients"),
        ("robust", {"weighting": "equal"}, "one rate"),
        ("robust", {"privacy": {"delta": 1e-6}}, "no effect without privacy.epsilon"),
        ("robust", {"privacy": {"min_rows": 9}}, "no effect without partition=local"),
    ],
)
def test_what_would_break_the_guarantee_is_refused(problem, keys, cause):
    with pytest.raises(dm.DminimaxError, match=cause):
        dm.train(problem, "digits", steps=1, out="run", **{"privacy": {"epsilon": 1}} | keys)
