import os

import pytest

from dminimax.errors import DminimaxError
from dminimax.reporting import run_folder
from dminimax.reporting.run_folder import find_runs, read_run

NESTED_ALIASES = "a0: &a0 [0, 0]\n" + "".join(
    f"a{i}: &a{i} [*a{i - 1}, *a{i - 1}]\n" for i in range(1, 40)
)


def test_runs_are_found_once_and_in_job_order(write_run):
    folders = [write_run() for _ in range(11)]
    assert [run.folder for run in find_runs([folders[0].parent, folders[3]])] == folders


def test_a_line_torn_by_a_kill_is_dropped(write_run):
    folder = write_run(finished=False)
    (folder / "metrics.jsonl").write_bytes(b'\xef\xbb\xbf{"step": 1}\r\n\r\n{"step": 2, "lo')
    run = read_run(folder)
    assert (run.metrics, run.summary) == ([{"step": 1}], None)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("run.json", '{"format": 3}', "format 3.*upgrade"),
        ("run.json", "[]", "run.json is damaged"),
        ("summary.json", '{"loss": ', "summary.json is damaged"),
        ("metrics.jsonl", '{"step": 1}\noops\n{"step": 3}\n', "line 2, is damaged"),
        ("metrics.jsonl", '{"loss": 1}\n', "step is missing"),
        ("config.yaml", "", "keys and values"),
        ("config.yaml", "a: &a [*a]", "over 1,000 values"),
        pytest.param("config.yaml", NESTED_ALIASES, "over 1,000 values", id="aliases"),
        pytest.param("summary.json", " " * 5000, "over the limit", id="large"),
    ],
)
def test_damage_is_named(write_run, monkeypatch, name, text, cause):
    monkeypatch.setattr(run_folder, "_MOST_CONFIG_VALUES", 1000)
    monkeypatch.setattr(run_folder, "_MOST_FILE_BYTES", 4000)
    folder = write_run()
    (folder / name).write_text(text)
    with pytest.raises(DminimaxError, match=cause):
        read_run(folder)


def test_a_config_runs_no_code(write_run, tmp_path):
    folder, witness = write_run(), tmp_path / "made"
    (folder / "config.yaml").write_text(f"a: !!python/object/apply:os.mkdir ['{witness}']")
    with pytest.raises(DminimaxError, match=r"config\.yaml is damaged"):
        read_run(folder)
    assert not witness.exists()


def test_links_out_and_pipes_are_not_read(write_run, tmp_path):
    linked, piped = write_run(finished=False), write_run(finished=False)
    (tmp_path / "elsewhere.json").write_text("{}")
    (linked / "summary.json").symlink_to(tmp_path / "elsewhere.json")
    os.mkfifo(piped / "summary.json")
    with pytest.raises(DminimaxError, match="links outside"):
        read_run(linked)
    with pytest.raises(DminimaxError, match="not a plain file"):
        read_run(piped)


def test_a_wrong_path_is_explained(write_run, tmp_path):
    (tmp_path / "empty").mkdir()
    causes = {
        "empty": "holds no run",
        "absent": "does not exist",
        write_run() / "run.json": "a file",
    }
    for path, cause in causes.items():
        with pytest.raises(DminimaxError, match=cause):
            find_runs([tmp_path / path])
