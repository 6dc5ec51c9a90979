"""Runs of `auto_adam` and of the earlier `auto` go on under the one `auto`.

frozen-2-auto.tar.xz was written by release 1.0.0, and is never to be made again. Its runs are of
`quadratic`, for 60 steps. `pair` has `auto_adam` for x and `auto` for y, and `slow` has that
release's `links=slow`.
"""

import pytest
from commands import dminimax, rows, train
from releases.archives import unpack


@pytest.fixture
def frozen(tmp_path):
    return unpack("frozen-2-auto.tar.xz", tmp_path)


@pytest.mark.parametrize("name", ["auto", "auto_adam", "pair"])
def test_it_goes_on_from_its_weights_and_step_to_the_solution(frozen, name):
    before, words = rows(frozen / name), (f"out={name}", "resume=auto")
    assert "after step 60" in train(frozen, *words, "steps=61").succeeded().output
    *kept, following = rows(frozen / name)
    assert kept == before and following["step"] == 61
    assert following["grad_norm_sq"] < 0.1 * before[0]["grad_norm_sq"]
    assert following["stepsize_x"] == pytest.approx(before[-1]["stepsize_x"], rel=0.5)
    train(frozen, *words, "steps=1000", "log_every=1000").succeeded()
    assert rows(frozen / name)[-1]["grad_norm_sq"] < 1e-10 * before[0]["grad_norm_sq"]


def test_trackers_that_differ_by_node_are_not_carried_into_summed_gradients(frozen):
    train(frozen, "out=slow", "resume=auto", "steps=600", "log_every=600").succeeded()
    first, *_, last = rows(frozen / "slow")
    assert last["grad_norm_sq"] < 1e-6 * first["grad_norm_sq"] and last["consensus_x"] < 1e-20


def test_the_run_of_a_removed_method_is_reported_exported_and_resumed_by_the_new_name(frozen):
    dminimax(frozen, "report", "auto_adam").succeeded()
    dminimax(frozen, "export", "auto_adam").succeeded()
    words = ("out=auto_adam", "resume=auto", "steps=61")
    assert "no method called" in train(frozen, *words, "method=auto_adam").output
    assert "after step 60" in train(frozen, *words, "method=auto").succeeded().output
