"""`dm.train` composes and resumes as the command does, and leaves its caller's Hydra alone."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from commands import assert_same_run, contents, dminimax, rows, train
from hydra.core.global_hydra import GlobalHydra
from torch import nn
from torch.utils.data import TensorDataset

import dminimax as dm
from dminimax.errors import Diverged, NoQuorum
from dminimax.problems import Quadratic

pytestmark = pytest.mark.usefixtures("in_tmp_path")

RESUME = {"out": "run", "resume": "auto"}
APP = """
import sys, hydra, dminimax as dm
from dataclasses import dataclass
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from omegaconf import OmegaConf

@dataclass
class Config:
    length: int = 2
    stamp: str = "${now:}"

store = ConfigStore.instance()
store.store("config", Config)
store.store("ring", Config, group="graph")

def state():
    job = hydra.compose("config", return_hydra_config=True)
    held = GlobalHydra.instance(), HydraConfig.get(), ConfigStore.instance()
    return [*map(id, held), hydra.version.getbase(), job.hydra.job.name, job.length, job.stamp]

@hydra.main(version_base="1.2", config_name="config")
def main(config):
    OmegaConf.register_new_resolver("now", lambda *_: "mine", replace=True)
    before = state()
    for steps in (config.length, 2 * config.length):
        summary = dm.train("quadratic", steps=steps, out=f"run{config.length}", resume="auto")
    assert state() == before, (state(), before)
    print("reached", summary["step"], before[-1])

main()
"""


def saved(run="run"):
    return yaml.safe_load(Path(run, "config.yaml").read_text())


def edit(**groups):
    config = saved()
    for group, options in groups.items():
        config[group] |= options
    Path("run/config.yaml").write_text(yaml.safe_dump(config))


def test_it_runs_and_resumes_in_each_job_of_the_callers_own_hydra_app():
    Path("app.py").write_text(APP)
    command = [sys.executable, "app.py", "-m", "length=1,3"]
    ended = subprocess.run(command, capture_output=True, text=True)
    lines = [line for line in ended.stdout.splitlines() if line.startswith("reached")]
    assert lines == ["reached 2 mine", "reached 6 mine"], ended.stderr


def test_one_call_leaves_nothing_for_the_next():
    dm.train("quadratic", steps=0, out="first")
    dm.train("quadratic", steps=0, links="slow", wandb={"name": "${a}"}, out="other")
    with pytest.raises(dm.DminimaxError, match="did you mean dadast"):
        dm.train("quadratic", method="dadsat")
    dm.train("quadratic", steps=0, out="again")
    assert saved("again") | {"out": ""} == saved("first") | {"out": ""}
    assert saved("other")["wandb"]["name"] == "${a}"
    assert not GlobalHydra.instance().is_initialized()


@pytest.mark.parametrize("problem", ["quadratic", Quadratic, {"name": "quadratic", "noise": 0.0}])
def test_the_config_is_the_commands(tmp_path, problem):
    words = ("problem=quadratic", "links=slow", "graph.link_loss=0", "stepsizes.dadast=[0.5,0.2]")
    train(tmp_path, *words, "steps=0", "out=command").succeeded()
    keys = {"links": "slow", "graph": {"link_loss": 0}, "stepsizes": {"dadast": [0.5, 0.2]}}
    dm.train(problem, steps=0, out="run", **keys)
    ours, theirs = saved(), saved("command")
    for config in (ours, theirs):
        del config["out"], config["problem"]["_target_"]
    assert ours == theirs


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"stpes": 3}, "did you mean steps?"),
        ({"network": {"wyre": "int8"}}, "did you mean network.wire?"),
        ({"links": "slo"}, "did you mean slow?"),
        ({"graph": "ring,star"}, "graph cannot be 'ring,star'"),
        ({"graph": {"name": 3}}, "graph cannot be 3"),
        ({"experiment": "two_node"}, "has no effect"),
        ({"data": lambda: None}, "takes no data"),
        ({"resume": "auto"}, "needs an out"),
    ],
)
def test_bad_keys_are_refused(tmp_path, keys, cause):
    with pytest.raises(dm.DminimaxError, match=cause):
        dm.train("quadratic", **keys)
    assert not contents(tmp_path)


@pytest.mark.parametrize("problem", ["quadratic", Quadratic])
@pytest.mark.parametrize("has_words", [True, False])
def test_what_is_left_out_comes_from_the_run(tmp_path, problem, has_words):
    keys = {"method": {"name": "dgda", "lr_x": 0.01}, "graph": "star", "log_every": 1, "nodes": 3}
    keys |= {"network": {"wire": "int8", "overlap": True}}
    dm.train(problem, steps=6, out="unbroken", **keys)
    dm.train(problem, steps=3, out="run", **keys)
    if not has_words:  # a stored run may list none of its dicts and objects
        manifest = json.loads(Path("run/run.json").read_text())
        Path("run/run.json").write_text(json.dumps(manifest | {"overrides": ["data=none"]}))
    dm.train(problem, steps=6, network={"wire": "int8"}, **RESUME)
    assert_same_run(tmp_path / "run", tmp_path / "unbroken")


def test_objects_are_given_again_and_are_not_copied(tmp_path):
    class Held(TensorDataset):
        def __deepcopy__(self, memo):
            raise AssertionError("the data may be large")

    inputs = torch.linspace(-1, 1, 80).reshape(40, 2)
    data = Held(inputs, (inputs[:, 0] > 0).long())
    graph = {"name": "matrix", "weights": np.full((2, 2), 0.5)}
    keys = {"graph": graph, "method": dm.methods.dgda(0.1), "log_every": 1, "eval_every": 1}
    problem = {"name": "robust", "model": nn.Linear(2, 2)}
    dm.train(problem, data, steps=4, out="unbroken", **keys)
    for steps in (2, 4):
        dm.train(problem, data, steps=steps, **keys, **RESUME)
    assert_same_run(tmp_path / "run", tmp_path / "unbroken")
    with pytest.raises(dm.DminimaxError, match="give method again"):
        dm.train(problem, data, graph=graph, **RESUME)


def test_a_run_moves_between_python_and_the_command(tmp_path):
    dm.train("quadratic", method={"name": "dgda", "lr_x": 0.01}, steps=1, log_every=1, out="run")
    train(tmp_path, "steps=2", "out=run", "resume=auto").succeeded()
    dm.train("quadratic", steps=3, **RESUME)
    assert [row["step"] for row in rows(tmp_path / "run")] == [0, 1, 2, 3]
    assert saved()["method"]["lr_x"] == 0.01


@pytest.mark.parametrize(
    "change",
    [
        {"graph": {"_target_": "planted.spring"}},
        {"problem": {"noise": {"_target_": "planted.spring"}}},
        {"problem": {"classifier": "planted.spring"}},
        {"method": {"lr_x": {"_target_": None, "_args_": [{"_target_": "planted.spring"}]}}},
    ],
)
def test_no_code_is_run_that_only_the_folder_names(tmp_path, monkeypatch, change):
    Path("planted.py").write_text("open('sprung', 'w')\ndef spring(): pass")
    monkeypatch.syspath_prepend(tmp_path)
    dm.train("quadratic", steps=1, out="run")
    edit(**change)
    with pytest.raises(dm.DminimaxError, match=r"names planted\.spring"):
        dm.train("quadratic", steps=2, **RESUME)
    assert not Path("sprung").exists()


@pytest.mark.parametrize("words", ["train out=run resume=auto", "evaluate run"])
def test_the_commands_look_for_code_in_a_folders_lists_too(tmp_path, words):
    dm.train("quadratic", steps=1, out="run")
    layer = {"_target_": "os.mkdir", "_args_": ["sprung"]}
    edit(problem={"noise": {"_target_": "torch.nn.Sequential", "_args_": [layer]}})
    assert "names os.mkdir" in dminimax(tmp_path, *words.split()).error()
    assert not Path("sprung").exists()


FAILING = """
from dminimax import errors
from dminimax.problems import Quadratic

class Failing(Quadratic):
    def __init__(self, error):
        raise getattr(errors, error)("as asked")
"""


@pytest.mark.parametrize(("error", "code"), [(dm.DminimaxError, 1), (Diverged, 3), (NoQuorum, 4)])
@pytest.mark.slow
def test_an_errors_kind_is_passed_on(tmp_path, monkeypatch, error, code):
    Path("failing.py").write_text(FAILING)
    monkeypatch.syspath_prepend(tmp_path)
    words = ("data=none", "problem._target_=failing.Failing", f"problem.error={error.__name__}")
    for procs in (1, 2):
        assert train(tmp_path, *words, f"procs={procs}").code == code
    with pytest.raises(dm.DminimaxError) as raised:
        dm.train({"_target_": "failing.Failing", "error": error.__name__}, procs=2)
    assert raised.type is error
