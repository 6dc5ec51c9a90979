import sys
import threading
from unittest import mock

import pytest
import wandb
from PIL import Image
from wandb_files import read_offline_runs

import dminimax as dm
from dminimax.runs import wandb_mirror
from dminimax.runs.wandb_mirror import WandbMirror

SETTINGS = {"mode": "offline", "project": "p", "entity": None, "group": "sweep", "tags": ["a"]}
CONFIG = {"method": {"_target_": "dminimax.methods.dadast", "lr_x": 0.1}, "seed": 3}
CONFIG["wandb"] = SETTINGS


def manifest(run_id="0123abcd"):
    graph = {"name": "ring", "nodes": 2, "rho": 0.0, "edges": [[0, 1], [1, 0]]}
    return {"id": run_id, "overrides": ["seed=3", "wandb.mode=offline"], "graph": graph}


@pytest.fixture(autouse=True)
def private_wandb(monkeypatch, tmp_path):
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "home" / name))
    yield
    wandb.teardown()


@pytest.fixture
def fake(monkeypatch):
    """Stands in for the whole library, so online mode reaches nothing."""
    fake = mock.MagicMock()
    monkeypatch.setitem(sys.modules, "wandb", fake)
    monkeypatch.setattr("dminimax.reporting.drawing.draw_graph", mock.MagicMock())
    return fake


def train(folder, fake):
    fake.init.return_value.dir = str(folder / "wandb" / "files")
    (folder / "model.pt").write_bytes(b"weights")
    mirror = WandbMirror(folder, manifest(), CONFIG | {"wandb": SETTINGS | {"mode": "online"}})
    for step in range(3):
        mirror.log({"step": step, "loss": 1.0}, {})
    mirror.log_samples(2, folder / "grid.png")
    mirror.finish({"loss": 1.0}, folder / "model.pt")


def test_jobs_in_one_process_are_separate_complete_and_quiet(tmp_path, capfd, caplog):
    done, stopped = tmp_path / "0", tmp_path / "1"
    done.mkdir(), stopped.mkdir()
    (done / "model.pt").write_bytes(b"weights")
    Image.new("RGB", (8, 6)).save(done / "grid.png")
    mirror = WandbMirror(done, manifest(), CONFIG)
    for step in (10, 20, 10):  # a resume replays steps
        mirror.log({"step": step, "loss": 1 / step}, {"loss": [float(i) for i in range(1000)]})
    mirror.log_samples(20, done / "grid.png")
    mirror.finish({"test_accuracy": 0.5}, done / "model.pt")
    WandbMirror(stopped, manifest("ffff0000"), CONFIG).finish(None, None)

    (run,), (other,) = read_offline_runs(done), read_offline_runs(stopped)
    assert (run.id, run.project, run.group, run.name) == ("0123abcd", "p", "sweep", "seed=3")
    assert run.tags == ["a"] and run.config.items() >= CONFIG.items()
    graph, *rows, samples = run.history
    assert [(row["step"], row["loss"]) for row in rows] == [(10, 0.1), (20, 0.05), (10, 0.1)]
    assert run.step_metrics["*"] == "step"
    curves = {key: value for key, value in rows[0].items() if key.startswith("node_loss/")}
    assert len(curves) == 18 and curves["node_loss/999"] == curves["node_loss/max"] == 999
    assert (run.folder / "files" / graph["graph.path"]).is_file()
    assert (samples["step"], samples["samples.width"]) == (20, 8)
    assert run.summary["test_accuracy"] == 0.5 and run.exit_code == 0
    staged = run.artifacts["model-0123abcd"]["model.pt"]
    assert staged.read_bytes() == b"weights" and staged.is_relative_to(done)
    assert (other.id, other.exit_code, other.artifacts) == ("ffff0000", 1, {})
    assert capfd.readouterr() == ("", "") and "W&B is off" not in caplog.text


def test_an_agent_chooses_the_run_and_the_resolved_config_survives(tmp_path, monkeypatch):
    (tmp_path / "chosen.yaml").write_text("wandb_version: 1\nmethod:\n  value: dadast\n")
    monkeypatch.setenv("WANDB_SWEEP_PARAM_PATH", str(tmp_path / "chosen.yaml"))
    monkeypatch.setenv("WANDB_SWEEP_ID", "sweep123")
    monkeypatch.setenv("WANDB_RUN_ID", "agent456")
    WandbMirror(tmp_path, manifest(), CONFIG).finish({}, None)
    (run,) = read_offline_runs(tmp_path)
    assert (run.id, run.sweep) == ("agent456", "sweep123")
    assert (run.config["method"], run.config["resolved"]) == ("dadast", CONFIG)


def test_disabled_mode_needs_no_wandb(tmp_path, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "wandb", None)  # importing it now raises
    dm.train("quadratic", steps=1, out=tmp_path)
    assert not caplog.records and not (tmp_path / "wandb").exists()


def test_online_runs_continue_under_their_id(tmp_path, fake, caplog):
    train(tmp_path, fake)
    assert fake.init.call_args.kwargs.items() >= {"id": "0123abcd", "resume": "allow"}.items()
    fake.init.return_value.finish.assert_called_once_with(exit_code=0)
    assert not caplog.records


@pytest.mark.parametrize(
    "call",
    ["setup", "login", "init", "Image", "Artifact"]
    + [f"init.return_value.{name}" for name in ("log", "summary.update", "log_artifact", "finish")],
)
def test_a_failure_at_any_call_is_one_warning(tmp_path, fake, caplog, call):
    fake.configure_mock(**{f"{call}.side_effect": ConnectionError("no route")})
    train(tmp_path, fake)
    (warning,) = caplog.messages
    assert "no route" in warning


def test_a_missing_login_is_not_prompted_for(tmp_path, fake, caplog):
    fake.login.return_value = False
    train(tmp_path, fake)
    (warning,) = caplog.messages
    assert "wandb login" in warning
    assert fake.login.call_args.kwargs["prompt"] is False and not fake.init.called


@pytest.mark.parametrize("room", [1, 100])
@pytest.mark.parametrize("call", ["login", "init.return_value.log", "init.return_value.finish"])
def test_training_ends_while_a_call_hangs(tmp_path, fake, caplog, monkeypatch, call, room):
    monkeypatch.setattr(wandb_mirror, "_START_SECONDS", 0.05)
    monkeypatch.setattr(wandb_mirror, "_FINISH_SECONDS", 0.05)
    monkeypatch.setattr(wandb_mirror, "_MOST_WAITING_CALLS", room)
    release, before = threading.Event(), set(threading.enumerate())
    fake.configure_mock(**{f"{call}.side_effect": lambda *_, **__: release.wait(30)})
    train(tmp_path, fake)
    release.set()
    for thread in set(threading.enumerate()) - before:
        thread.join(30)  # it must be done with the stand-in before the real library is back
    assert len(caplog.messages) == 1
