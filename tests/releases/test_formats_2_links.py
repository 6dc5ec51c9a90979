"""Runs among peers and on narrow wires, in format 2, go on as they did.

frozen-2-links.tar.xz was written by release 1.0.0 with those features, and is never to be made
again. Its runs have lost their last checkpoint, so a resume repeats steps 4 to 6.
"""

import shutil

import pytest
import torch
from commands import dminimax, model, rows, train
from releases.archives import unpack
from sites import Sites


@pytest.fixture
def frozen(tmp_path):
    return unpack("frozen-2-links.tar.xz", tmp_path)


@pytest.mark.slow
def test_sites_resume_evaluate_and_are_reported(frozen):
    assert "parity_gap" in dminimax(frozen, "evaluate", "site1").succeeded().output
    dminimax(frozen, "report", "site0", "site1").succeeded()
    with Sites(frozen, 2) as sites:
        for node in range(2):
            shutil.copytree(frozen / f"site{node}", sites.out(node))
            (sites.out(node) / "summary.json").unlink()
        sites.start_all().finish()
        for node in range(2):
            assert "after step 3" in sites.log(node)
            # Its last three steps bound the gap in decisions, and no longer that in probability.
            now, then = model(sites.out(node)), model(frozen / f"site{node}")
            torch.testing.assert_close(now, then, rtol=0, atol=1e-2)


def start_of(run):
    (saved,) = run.glob("checkpoints/*/*.pt")
    return torch.load(saved, weights_only=True)["optimizer"]


def mean_x(state):
    return torch.stack([node["x"] for node in state["nodes"].values()]).mean(0)


def test_a_run_on_the_int8_wire_resumes_from_its_weights_and_step(frozen):
    """Its values are now rounded in other groups, so it ends near where it did, and not there."""
    run = shutil.copytree(frozen / "int8", frozen / "run")
    start = mean_x(start_of(run))
    assert "after step 3" in train(frozen, "out=run", "resume=auto").succeeded().output
    assert rows(run)[:2] == rows(frozen / "int8")[:2] and rows(run)[2]["step"] == 6
    now, then = (model(each)["x.value"] for each in (run, frozen / "int8"))
    assert (now - then).norm() < (then - start).norm() / 2


def test_a_run_under_drift_correction_goes_on_by_summed_sketches_with_one_warning(frozen):
    run = shutil.copytree(frozen / "slow", frozen / "run")
    start, words = mean_x(start_of(run)), ("out=run", "resume=auto")
    (run / "summary.json").unlink()
    output = train(frozen, *words, "steps=3", "procs=2").succeeded().output
    assert output.count("warning") == output.count("no longer exists") == 1
    torch.testing.assert_close(model(run)["x.value"], start)
    train(frozen, *words, "steps=40", "procs=2").succeeded()
    assert "warning" not in train(frozen, *words, "steps=200").succeeded().output
    _, first, *_, last = rows(run)
    assert last["consensus_x"] + last["consensus_y"] < 1e-28
    assert last["grad_norm_sq"] < first["grad_norm_sq"]
    assert "rank: auto" in (run / "config.yaml").read_text()
