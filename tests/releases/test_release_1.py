"""Release 1.0's programs give its numbers, and its states and run folders go on as they did.

frozen-1.tar.xz was written by that release, and is never to be made again. Its runs have lost
their last checkpoint, so a resume repeats steps 4 to 6.
"""

import json
import shutil

import pytest
import torch
from commands import assert_same_run, rows, train
from releases import program_1
from releases.archives import unpack

from dminimax.gossip import gossip

CASES = [case for case in program_1.CASES if case[0] != "auto"]  # whose rule has changed
INT8 = [case for case in CASES if case[2].get("wire") == "int8"]
SWEEPS = {"methods": 16, "wires": 4, "games": 4, "classifiers": 4}
RUNS = ["gan", *(f"{name}/{job}" for name, jobs in SWEEPS.items() for job in range(jobs))]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release-1")
    return unpack("frozen-1.tar.xz", folder)


@pytest.fixture(scope="module")
def frozen(folder):
    return torch.load(folder / "library.pt", weights_only=True)


def assert_close(found, expected):
    torch.testing.assert_close(found, expected, rtol=1e-9, atol=1e-9)


def test_the_program_gives_the_same_numbers(frozen):
    assert_close(program_1.numbers(), frozen["numbers"])


@pytest.mark.parametrize("resumed", [False, True], ids=["afresh", "resumed"])
@pytest.mark.parametrize("case", CASES, ids=str)
def test_every_method_and_wire_gives_the_same_iterates(frozen, case, resumed, monkeypatch):
    """That release had one int8 scale for all of this small model. Given that, nothing differs."""
    monkeypatch.setattr(gossip, "_shapes_in", lambda cut, _: [(cut.stop - cut.start,)])
    expected = frozen["cases"][program_1.CASES.index(case)]
    found = program_1.play(case, expected["state"] if resumed else None)
    for key in ("iterates", "metrics"):
        assert_close(found[key], expected[key])


@pytest.mark.parametrize("case", INT8, ids=str)
def test_an_int8_state_goes_on_to_the_same_iterates_up_to_the_rounding(frozen, case):
    """Each parameter now has a scale of its own, so values round to other levels.

    A level is at most a 127th of the largest value, and q is within half a level. On this graph
    W·q − q is half the difference of two q, so an exchange errs by half a level in each release.
    """
    expected = frozen["cases"][program_1.CASES.index(case)]
    found = program_1.play(case, expected["state"])
    level = expected["iterates"].abs().max().item() / 127
    tolerance = (program_1.STEPS - program_1.PAUSE) * level
    torch.testing.assert_close(found["iterates"], expected["iterates"], rtol=0, atol=tolerance)


@pytest.mark.parametrize("case", [c for c in program_1.CASES if c not in CASES], ids=str)
def test_a_state_of_auto_goes_on_from_its_weights(frozen, case):
    expected = frozen["cases"][program_1.CASES.index(case)]
    found = program_1.play(case, expected["state"])
    assert found["metrics"]["gradient_calls"] == expected["metrics"]["gradient_calls"]
    # The two rules' first steps differ by less than the earlier one's next three add up to.
    first, *_, last = expected["iterates"]
    assert (found["iterates"][0] - first).abs().max() < (last - first).abs().max() / 4


@pytest.mark.parametrize("name", RUNS)
def test_a_run_folder_resumes_with_the_command_that_made_it(folder, tmp_path, name):
    run = shutil.copytree(folder / "runs" / name, tmp_path / "run")
    typed = json.loads((run / "run.json").read_text())["overrides"]
    assert "after step 3" in train(tmp_path, *typed, "out=run", "resume=auto").succeeded().output
    # That release had another rule, and took the share of positives from the pooled counts.
    if {"method=auto", "problem=auc"} & {*typed}:
        assert rows(run)[:2] == rows(folder / "runs" / name)[:2] and rows(run)[2]["step"] == 6
    else:
        assert_same_run(run, folder / "runs" / name, 1e-9)
