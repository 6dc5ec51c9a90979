"""Checkpoints and optimizer states of format 2 go on as they did.

frozen-2.tar.xz was written by the release that brought those formats, and is never to be made
again. Its runs have lost their last checkpoint, so a resume repeats steps 4 to 6.
"""

import shutil

import pytest
import torch
from commands import assert_same_run, model, rows, train
from releases.archives import unpack


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("formats-2")
    return unpack("frozen-2.tar.xz", folder)


@pytest.mark.parametrize("name", ["adamw", "dadast_adam_gt"])
def test_a_run_with_a_whole_recipe_resumes(folder, tmp_path, name):
    run = shutil.copytree(folder / name, tmp_path / "run")
    shutil.copy(folder / "sites.csv", tmp_path)
    assert "after step 3" in train(tmp_path, "out=run", "resume=auto").succeeded().output
    if name == "adamw":  # on int8, which now rounds in other groups: to a 127th of a step
        assert rows(run)[:4] == rows(folder / name)[:4] and rows(run)[-1]["step"] == 6
        torch.testing.assert_close(model(run), model(folder / name), rtol=0, atol=0.003 / 127)
    else:
        assert_same_run(run, folder / name, 1e-9)
    best, expected = (torch.load(each / "best.pt") for each in (run, folder / name))
    torch.testing.assert_close(
        best, expected, rtol=0, atol=0.003 / 127 if name == "adamw" else 1e-9
    )


def test_a_run_of_auto_keeps_its_records_and_goes_on_under_the_present_rule(folder, tmp_path):
    run = shutil.copytree(folder / "auto", tmp_path / "run")
    shutil.copy(folder / "sites.csv", tmp_path)
    assert "after step 3" in train(tmp_path, "out=run", "resume=auto").succeeded().output
    assert rows(run)[:4] == rows(folder / "auto")[:4] and rows(run)[-1]["step"] == 6
    torch.testing.assert_close(model(run), model(folder / "auto"), rtol=0, atol=0.01)
