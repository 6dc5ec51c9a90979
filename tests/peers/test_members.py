"""A run is that of its live members, and a site that does not belong is refused by name."""

import json
import signal

import numpy as np
import pytest
import torch
from commands import dminimax, model, rows, train, wait_until
from sites import Sites

LOCAL = ("data=table", "data.path=d{node}.csv", "partition=local", "problem.model=linear")


def write(path, header, table):
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in table)]))


def test_a_killed_site_returns_with_its_own_folder_under_the_default_problem(tmp_path):
    words = ("problem.model=linear", "steps=1000000", "checkpoint_every=50", "gradient_samples=0")
    with Sites(tmp_path, 3, *words) as sites:
        sites.start_all().wait_for_step(1, 100)
        sites.signal(1)
        sites.wait_for_live(0, [0, 2])
        sites.start(1)
        sites.wait_for_live(0, [0, 1, 2])
        assert "Resuming" in sites.log(1)


@pytest.mark.slow
def test_fair_keeps_its_accuracy_when_the_site_with_most_of_a_group_dies(tmp_path):
    draw = np.random.default_rng(0)
    for node, teams in enumerate(("aaab", "aaab", "abbb")):
        x = draw.normal(size=(1500, 2))
        labels = (x.sum(1) + 0.3 * draw.normal(size=1500) > 0) * 1
        table = zip(*x.T, draw.choice([*teams], 1500), labels, strict=True)
        write(tmp_path / f"d{node}.csv", "p,q,team,label", table)
    words = ("problem=fair", *LOCAL[:3], "data.group=team", "problem._target_=braked.Fair")
    (tmp_path / "brake").touch()
    with Sites(tmp_path, 3, *words, "steps=1000") as sites:
        sites.start_all().wait_for_step(0, 50)
        sites.signal(2)
        (tmp_path / "brake").unlink()
        assert sites.finish(0)[0]["test_accuracy"] > 0.88  # the noise allows 0.93


@pytest.mark.slow
def test_the_best_model_is_scored_anew_when_a_site_returns(tmp_path):
    """Sites 0 and 1 are easy, so a score that is taken without site 2 would never be beaten."""
    draw = np.random.default_rng(0)
    for node in range(3):
        v = draw.normal(size=1500)
        labels = (v + (0.7 if node == 2 else 0.05) * draw.normal(size=1500) > 0) * 1
        columns = (0 * v, -v) if node == 2 else (v, 0 * v)
        write(tmp_path / f"d{node}.csv", "p,q,label", zip(*columns, labels, strict=True))
    words = (
        "problem=auc",
        "problem._target_=braked.AUC",
        *LOCAL,
        "method=adamw",
        "method.lr_x=0.02",
    )
    (tmp_path / "brake").touch()
    with Sites(
        tmp_path, 3, *words, "validation=0.2", "best=auc", "eval_every=20", "steps=500"
    ) as sites:
        sites.start_all().wait_for_live(0, [0, 1, 2])
        sites.signal(2, signal.SIGTERM)
        sites.wait_for(0, lambda row: row.get("live_nodes") == 2 and row.get("auc", 0) > 0.99)
        sites.start(2)
        sites.wait_for_live(0, [0, 1, 2])
        (tmp_path / "brake").unlink()
        summaries = sites.finish()
    assert len({(each["best_step"], each["best_auc"]) for each in summaries}) == 1
    again = ("validation=0.2", "nodes=3", "steps=0", "init_from=0/best.pt", "out=all")
    train(tmp_path, *words, *again).succeeded()
    assert summaries[0]["best_auc"] == pytest.approx(rows(tmp_path / "all")[0]["auc"], abs=1e-4)


def test_a_site_that_returns_gets_the_shared_state_of_the_problem_and_no_other(tmp_path):
    for node, period in enumerate((2, 10)):  # a half and a tenth are positive
        write(tmp_path / f"d{node}.csv", "p,label", [(i, int(i % period == 0)) for i in range(200)])

    def state(node):
        path = tmp_path / f"{node}.pt"
        return torch.load(path) if path.exists() else {"step": 0}

    words = ("problem._target_=taught.Taught", *LOCAL[:3], "steps=1000000", "quorum=1")
    with Sites(tmp_path, 2, *words) as sites:
        sites.start_all()
        wait_until(lambda: state(1)["step"] > 2)
        sites.signal(1)
        (tmp_path / "teach").touch()
        wait_until(lambda: state(0)["ramp"] and state(0)["x.prior"][1] > 0.45)
        assert state(0)["x.fixed_prior"][1] == pytest.approx(0.5)
        sites.start(1)
        sites.wait_for_live(0, [0, 1])
        back = sites.latest(0, "members.jsonl")["step"]
        wait_until(lambda: min(state(node)["step"] for node in range(2)) > back)
        donor, joiner = state(0), state(1)
    for each in (donor, joiner):
        assert [each["x.prior"][1], each["x.fixed_prior"][1]] == pytest.approx([0.3, 0.3])
    assert joiner["ramp"] == 1 and torch.equal(joiner["teacher.weight"], donor["teacher.weight"])
    assert joiner["own"] == 101 and joiner["seen"] == 2 * (joiner["step"] - back)


def test_sites_that_predict_different_columns_are_refused(tmp_path):
    for node in range(2):
        table = [(i / 7, i % 2, 1 - i % 2) for i in range(200)]
        write(tmp_path / f"d{node}.csv", "level,died,survived", table)
    with Sites(tmp_path, 2, "problem=auc", *LOCAL, "steps=5") as sites:
        sites.start(0, "data.label=died", "data.ignore=[survived]")
        sites.start(1, "data.label=survived", "data.ignore=[died]")
        assert all("label" in command.result().error() for command in sites.commands.values())


@pytest.mark.parametrize("factors", [(1, 1000), (1000, 1)])
def test_changed_data_is_refused_on_a_resume_and_a_site_evaluates_its_own(tmp_path, factors):
    def save(node, factors=(1, 1)):
        v = np.random.default_rng(node).normal(size=100)
        write(tmp_path / f"d{node}.csv", "p,label", np.outer(v + 5, factors))

    save(0), save(1)
    words = (*LOCAL, "data.task=regression", "problem.attack_steps=0", "steps=20")
    with Sites(tmp_path, 2, *words) as sites:
        network = sites.start_all().finish()[0]["test_mse"]
        own = [dminimax(tmp_path, "evaluate", node).succeeded().output for node in "01"]
        errors = [json.loads(output.splitlines()[-1])["test_mse"] for output in own]
        assert np.mean(errors) == pytest.approx(network, rel=1e-5) and errors[0] != errors[1]
        save(1, factors)
        assert "this site's data" in sites.start(1, "steps=40").result().error()


def test_a_folder_of_another_run_is_refused(tmp_path):
    (tmp_path / "brake").touch()
    words = (
        "problem=quadratic",
        "problem._target_=braked.Quadratic",
        "steps=100000",
        "log_every=1",
    )
    with Sites(tmp_path, 3, *words, "checkpoint_every=5") as sites:
        sites.start_all().wait_for_step(2, 30)
        for node in range(3):
            sites.signal(node)
        sites.out(0).rename(tmp_path / "old0"), sites.out(1).rename(tmp_path / "old1")
        for node in (0, 1):
            sites.start(node, "start_timeout=1")
        sites.wait_for_step(0, 1)
        assert "of another run" in sites.start(2).result().error()
        assert [row["live"] for row in sites.lines(0, "members.jsonl")] == [[0, 1]]


@pytest.mark.slow
def test_a_run_with_init_from_never_starts_without_those_weights(tmp_path):
    words = ("problem=quadratic", "steps=0", "deadline=1")
    train(tmp_path, "problem=quadratic", "steps=20", "out=good").succeeded()
    torch.save({"weight": torch.zeros(3)}, tmp_path / "other.pt")
    with Sites(tmp_path, 3, *words) as sites:
        sites.start_all("init_from=other.pt")
        assert all("init_from" in each.result().error() for each in sites.commands.values())
        sites.start(0)
        for node in (1, 2):
            sites.start(node, "init_from=good", "start_timeout=4")
        result = sites.commands[0].result()
        assert result.code == 1 and "differs in the weights of init_from" in result.error()
        sites.finish(1, 2)
        torch.testing.assert_close(model(sites.out(1)), model(tmp_path / "good"))


def test_one_site_of_three_takes_no_step(tmp_path):
    with Sites(tmp_path, 3, "problem=quadratic", "steps=50", "start_timeout=1") as sites:
        result = sites.start(0).result()
        assert result.code == 4 and "nodes 1, 2 are missing" in result.error()
        assert not (sites.out(0) / "summary.json").exists() and not sites.lines(0, "metrics.jsonl")


def test_a_site_that_loses_its_quorum_saves_and_keeps_the_last_mean_model(tmp_path):
    (tmp_path / "brake").touch()
    words = ("problem=quadratic", "problem._target_=braked.Quadratic", "log_every=1", "steps=60")
    with Sites(tmp_path, 2, *words, "checkpoint_every=10", "timeout=1") as sites:
        sites.start_all().wait_for_step(0, 12)
        sites.signal(1)
        result, last = sites.commands[0].result(), sites.latest(0)["step"]
        assert result.code == 4 and "node 1 is missing" in result.error()
        assert not (sites.out(0) / "summary.json").exists()
        saved = max(
            int(path.parent.name[5:]) for path in sites.out(0).glob("checkpoints/*/complete")
        )
        assert saved in (last, last + 1)
        (tmp_path / "brake").unlink()
        assert [each["step"] for each in sites.start_all().finish()] == [60, 60]
        assert sites.lines(1, "members.jsonl")[-1]["step"] == saved


@pytest.mark.slow
def test_with_a_low_quorum_more_work_is_kept_and_what_is_dropped_is_logged(tmp_path):
    (tmp_path / "brake").touch()
    words = ("problem=quadratic", "problem._target_=braked.Quadratic", "steps=1000000", "quorum=1")
    with Sites(tmp_path, 3, *words, "log_every=5") as sites:
        sites.start_all().wait_for_step(0, 5)
        sites.signal(0, signal.SIGTERM)
        sites.wait_for(1, lambda row: row["live_nodes"] == 2)
        sites.wait_for_step(1, sites.latest(1)["step"] + 5)
        for node in (1, 2):
            sites.signal(node, signal.SIGTERM)
        assert {each.result().code for each in sites.commands.values()} == {128 + signal.SIGTERM}
        far = 3 * sites.latest(1)["step"] + 100
        (tmp_path / "brake").unlink()
        sites.start(0, "start_timeout=1")
        sites.wait_for_step(0, far)
        sites.start(1)
        sites.wait_for_live(0, [0, 1])
        assert sites.latest(0, "members.jsonl")["step"] >= far
        wait_until(lambda: "are dropped, since node 0 did more work" in sites.log(1))


def test_a_stopped_site_keeps_the_mean_model_and_a_slow_one_is_waited_for(tmp_path):
    words = ("problem=quadratic", "problem._target_=padded.Quadratic", "dtype=float64", "nodes=4")
    with Sites(tmp_path, 4, *words, "steps=100000", "log_every=1") as sites:
        for node in range(4):
            sites.start(node, env={"PAD": "0.1" if node == 2 else "0"})
        sites.wait_for_step(0, 20)
        sites.signal(0, signal.SIGTERM)
        assert sites.commands[0].result().code == 128 + signal.SIGTERM
        (own,) = sites.out(0).glob("checkpoints/*/*.pt")
        files = [
            next((sites.out(n) / own.parent.relative_to(sites.out(0))).glob("*.pt"))
            for n in range(4)
        ]
        points = torch.stack([torch.load(f)["state"]["nodes"][n]["x"] for n, f in enumerate(files)])
        assert (points[0] - points.mean(0)).norm() > 1e-3
        torch.testing.assert_close(model(sites.out(0))["x.value"], points.mean(0))
        train(tmp_path, *words, "steps=18", "log_every=1", "out=group").succeeded()
        expected = [pytest.approx(row | {"live_nodes": 4}) for row in rows(tmp_path / "group")]
        assert rows(sites.out(0))[:19] == expected
