"""One battery over every method and option, on one, three and seven real processes."""

import io

import numpy as np
import pytest
import torch
from methods.cases import CASES, NODES, RADIUS, STEPS, Game
from spawning import spawn

PAUSE = 3
every_case = pytest.mark.parametrize("case", CASES, ids=str)


def play(case):
    """An unbroken run, which saves its state and looks at the mean on the way."""
    with Game(case) as game:
        game.play(PAUSE)
        saved = io.BytesIO()
        torch.save({"optimizer": game.optimizer.state_dict(), "samples": game.samples}, saved)
        with game.optimizer.averaged():
            pass
        game.play(STEPS - PAUSE)
        state = torch.load(io.BytesIO(saved.getvalue()), weights_only=True)
        return {"rows": game.rows(), "metrics": game.optimizer.metrics(), "state": state}


def resume(case, state, *, steps_before=0):
    with Game(case) as game:
        game.play(steps_before)
        game.optimizer.load_state_dict(state["optimizer"])
        game.samples = state["samples"]
        game.play(STEPS - PAUSE)
        return {"rows": game.rows(), "metrics": game.optimizer.metrics()}


def play_all(resuming):
    results = [play(case) for case in CASES]
    if resuming:  # into an optimizer that has state, and perhaps messages in flight
        for case, result in zip(CASES, results, strict=True):
            result["resumed"] = resume(case, result["state"], steps_before=1)
    return results


@pytest.fixture(scope="module")
def runs():
    """Each rank's results, by process count and case."""
    spawned = {1: [play_all(False)], 3: spawn(3, play_all, True), 7: spawn(7, play_all, False)}
    return {
        (procs, str(case)): ranks
        for procs, results in spawned.items()
        for case, *ranks in zip(CASES, *results, strict=True)
    }


def all_rows(ranks):
    return torch.cat([rank["rows"] for rank in ranks]).numpy()


@pytest.mark.parametrize("case", [case for case in CASES if case.has_reference], ids=str)
def test_matches_the_reference(runs, case):
    run, bound = case.reference(), 0
    for _ in range(STEPS):
        run.step()
        bound += np.isclose(np.linalg.norm(run.point()["y"], axis=1), RADIUS).sum()
    assert bound > 0, "the projection should bind"
    x, y = run.point().values()
    for procs in (1, 3, 7):
        ranks = runs[procs, str(case)]
        np.testing.assert_allclose(all_rows(ranks), np.hstack([x, y]), rtol=0, atol=1e-10)
        metrics = ranks[-1]["metrics"]
        assert metrics["gradient_calls"] == run.gradient_calls
        assert metrics["consensus_x"] == pytest.approx(x.var(0).sum())
        assert metrics["consensus_y"] == pytest.approx(y.var(0).sum())


@every_case
def test_placement_changes_nothing(runs, case):
    (alone,) = runs[1, str(case)]
    assert alone["rows"].shape[0] == NODES and alone["rows"].isfinite().all()
    for procs in (3, 7):
        ranks = runs[procs, str(case)]
        np.testing.assert_allclose(all_rows(ranks), alone["rows"], rtol=0, atol=1e-9)
        for rank in ranks:
            assert rank["metrics"] == pytest.approx(alone["metrics"])


@every_case
def test_resume_is_bit_for_bit(runs, case):
    (alone,) = runs[1, str(case)]
    pairs = [(alone, resume(case, alone["state"]))]
    pairs += [(rank, rank["resumed"]) for rank in runs[3, str(case)]]
    for unbroken, resumed in pairs:
        assert torch.equal(resumed["rows"], unbroken["rows"])
        assert resumed["metrics"] == unbroken["metrics"]


@every_case
def test_resume_on_another_process_count(runs, case):
    ranks = runs[7, str(case)]
    state = ranks[0]["state"]
    nodes = {n: s for rank in ranks for n, s in rank["state"]["optimizer"]["nodes"].items()}
    resumed = resume(case, state | {"optimizer": state["optimizer"] | {"nodes": nodes}})
    np.testing.assert_allclose(resumed["rows"], all_rows(ranks), rtol=0, atol=1e-9)
