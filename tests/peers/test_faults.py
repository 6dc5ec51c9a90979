"""Sites that die, freeze, lag and return, on loopback."""

import shutil
import signal

import pytest
import torch
from commands import TOY, model, rows, wait_until
from sites import ENDLESS, GAME, Sites

NET = (*TOY, "problem._target_=padded.Net", "log_every=10", "eval_every=20", *ENDLESS)
NET = (*NET, "checkpoint_every=20")


@pytest.mark.parametrize(
    "words",
    [
        ("method=dadast_gt",),
        pytest.param(
            ("method=dgda", "method.lr_x=0.1", "method.lr_y=0.1", "links=slow"),
            marks=pytest.mark.slow,
        ),
    ],
)
def test_survivors_solve_their_problem_and_the_whole_one_when_node_0_is_back(tmp_path, words):
    with Sites(tmp_path, 4, *GAME, *words, "checkpoint_every=50", env={"PAD": "0"}) as sites:
        sites.start_all().wait_for_step(3, 50)
        sites.signal(0)
        sites.wait_for_saddle(2, [1, 2, 3])
        shutil.rmtree(sites.out(0))
        sites.start(0)
        sites.wait_for_saddle(0, [0, 1, 2, 3])
        for node in (1, 2, 3):
            log = sites.log(node)
            assert log.count("node 0 is lost") == log.count("node 0 is back") == 1, log
        assert "caught up from node" in sites.log(0)


@pytest.mark.slow
@pytest.mark.parametrize(
    "words", [("method=adamw", "ema=0.9", "best=true"), ("method=dadast_adam", "links=slow")]
)
def test_a_frozen_site_and_a_stopped_one_are_dropped_and_taken_back(tmp_path, words):
    with Sites(tmp_path, 4, *NET, *words, "quorum=2") as sites:
        sites.start_all().wait_for_step(0, 20)
        sites.signal(1, signal.SIGSTOP)
        sites.wait_for_live(3, [0, 2, 3])
        sites.signal(2, signal.SIGTERM)
        assert sites.commands[2].result().code == 128 + signal.SIGTERM
        sites.wait_for_live(3, [0, 3])
        sites.wait_for_step(3, sites.latest(3)["step"] + 20)
        assert sites.latest(3)["live_nodes"] == 2 and "node 2 is gone" in sites.log(3)
        sites.signal(1, signal.SIGCONT)
        sites.start(2)
        sites.wait_for_live(3, range(4))
        step = sites.latest(3)["step"] + 40
        for node in range(4):
            sites.wait_for_step(node, step)
        last = [next(r for r in rows(sites.out(node)) if r["step"] == step) for node in range(4)]
        assert len({(row["live_nodes"], row["consensus_x"]) for row in last}) == 1
        for node in range(4):
            steps = [row["step"] for row in rows(sites.out(node))]
            assert steps == sorted(set(steps))


@pytest.mark.slow
def test_sites_resume_from_checkpoints_of_different_steps_and_end_without_one(tmp_path):
    with Sites(tmp_path, 3, *NET, "steps=200", "start_timeout=100") as sites:
        sites.start_all().wait_for_step(0, 30)
        sites.signal(0)
        sites.wait_for_step(1, 90)
        sites.signal(1)
        sites.signal(2)
        ahead = sites.latest(1)["step"] - 30
        for node in (0, 1):
            sites.start(node, "start_timeout=4")
        first, second = sites.finish(0, 1)
        assert first["step"] == 200 and first["live_nodes"] == 2
        assert first["test_accuracy"] == second["test_accuracy"]
        assert sites.lines(0, "members.jsonl")[-1]["step"] >= ahead
        torch.testing.assert_close(model(sites.out(0)), model(sites.out(1)), rtol=0, atol=0)


@pytest.mark.slow
def test_a_site_that_evaluates_for_longer_than_the_deadline_is_not_dropped(tmp_path):
    with Sites(tmp_path, 3, *NET, "steps=40", "deadline=1") as sites:
        for node in range(3):
            sites.start(node, env={"PAD_EVALUATION": "3" if node == 1 else "0"})
        sites.finish()
        assert [row["live"] for row in sites.lines(0, "members.jsonl")] == [[0, 1, 2]]


@pytest.mark.slow
def test_a_site_whose_step_hangs_is_dropped_after_the_timeout(tmp_path):
    with Sites(tmp_path, 3, *NET, "steps=40", "timeout=2") as sites:
        for node in range(3):
            sites.start(node, env={"PAD": "1000" if node == 1 else "0"})
        assert [each["live_nodes"] for each in sites.finish(0, 2)] == [2, 2]


def test_a_signal_ends_the_wait_for_absent_sites(tmp_path):
    with Sites(tmp_path, 3, *GAME, "start_timeout=10000") as sites:
        sites.start(1)
        wait_until(lambda: "for nodes 0, 2" in sites.log(1))
        sites.signal(1, signal.SIGINT)
        assert sites.commands[1].result().code == 128 + signal.SIGINT
