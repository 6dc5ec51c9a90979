"""The commands as a new user meets them."""

import json
import subprocess
import sys
from pathlib import Path

import hydra
import pytest
import torch
from commands import QUADRATIC, TOY, dminimax, model, rows, train
from sklearn.datasets import load_digits
from torch import nn

from dminimax.cli.overrides import for_hydra
from dminimax.comm.processes import Processes
from dminimax.config.assembly import assemble
from dminimax.config.composition import CONF, plain

EXAMPLES = Path(__file__).parents[2] / "examples"
CHOICES = sorted(
    f"{path.parent.name}={path.stem}"
    for path in CONF.glob("*/*.yaml")
    if path.parent.name != "experiment"
)
NEEDS = {
    "data=none": "problem=quadratic",
    "data=table": "data.path=0.csv",
    "data=libsvm": "data.path=0.svm",
    "partition=local": "data=table data.path={node}.csv",
    "partition=by_column": "data=table data.path=0.csv partition.column=label nodes=2",
    "graph=edges": "graph.edges=[[0,1]]",
    "graph=matrix": "graph.weights=[[0.5,0.5],[0.5,0.5]]",
    "graph=sequence": "graph.matrices=[[[0.5,0.5],[0.5,0.5]]]",
    "graph=networkx": "graph.generator=petersen_graph",
    "problem=auc": "data=table data.path=0.csv",
}
ON_DISK = {"data=mnist", "data=fashion_mnist", "data=cifar10", "data=folder", "data=huggingface"}
ON_DISK |= {"data=text", "problem=language_model"}


def compose(*words):
    with hydra.initialize_config_dir(str(CONF), version_base="1.3"):
        return plain(hydra.compose("config", [*map(for_hydra, words), "out=run", "procs=1"]))


@pytest.mark.parametrize(
    ("method", "options", "steps"),
    [("dadast", {"psi": "norm", "lr_y": 0.1}, 2000), ("dadagrad", {"critic_steps": 15}, 125)],
)
def test_the_papers_robust_training_sets_each_method_up_in_its_own_way(method, options, steps):
    config = compose("experiment=robust_mnist", f"method={method}")
    assert config["method"].items() >= options.items() and config["steps"] == steps
    assert compose("experiment=robust_mnist", f"method={method}", "steps=3")["steps"] == 3


@pytest.mark.parametrize("choice", CHOICES)
def test_every_yaml_builds(tmp_path, monkeypatch, request, choice):
    monkeypatch.chdir(tmp_path)
    request.addfinalizer(lambda: torch.set_default_dtype(torch.float32))
    for node in range(4):
        Path(f"{node}.csv").write_text("a,label\n" + "".join(f"{i},{i % 2}\n" for i in range(20)))
    Path("0.svm").write_text("".join(f"{i % 2} 1:{i}\n" for i in range(20)))
    group, name = choice.split("=")
    if choice in ON_DISK:  # their readers have tests of their own
        target = hydra.utils.get_object(compose(choice)[group]["_target_"])
        assert target.__name__.lower() == name.replace("language_", "language")
        return
    needs = NEEDS.get(choice, "problem=quadratic" if group in ("graph", "method") else "")
    config = compose(choice, *needs.split())
    job = assemble(config, [], Processes(60), sample=True)
    if group != "links" and (target := config[group].get("_target_")):
        assert job.config[group]["_target_"] == target
    assert job.problems[0].x is not None


@pytest.mark.parametrize(
    "command", ["", "train", "graph", "report", "evaluate", "predict", "export"]
)
def test_help_fits_a_screen(tmp_path, command):
    output = dminimax(tmp_path, *command.split(), "--help").succeeded().output
    assert f"usage: dminimax {command}" in output
    assert len(output.splitlines()) < 50
    assert not list(tmp_path.iterdir())


def test_the_default_job_loads_no_library_that_it_does_not_use(tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "dminimax", "train", "steps=2", "procs=2"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    loaded = [line.rpartition("|")[2].strip() for line in done.stderr.splitlines()]
    heavy = {"torch._dynamo", "sympy", "sklearn", "pandas", "scipy", "torchvision", "matplotlib"}
    assert not {*heavy, "wandb", "networkx"} & set(loaded)
    assert loaded.count("torch.nn") == 1  # the workers have the launcher's
    (run,) = tmp_path.glob("outputs/*/*")
    assert f"Finished: {run}" in done.stdout
    files = {"config.yaml", "metrics.jsonl", "summary.json", "model.pt", "checkpoints"}
    assert files <= {path.name for path in run.iterdir()}


def test_graph_describes_and_draws(tmp_path):
    words = ("graph", "graph=ring", "--draw", "ring.png", "nodes=4")
    assert "0.111" in dminimax(tmp_path, *words).succeeded().output  # (1/3)², from W's spectrum
    assert (tmp_path / "ring.png").read_bytes().startswith(b"\x89PNG")


def test_a_dry_run_shows_placement_gap_labels_and_memory(tmp_path):
    words = ("dry_run=true", "nodes=5", "procs=2", "partition=by_label")
    output = train(tmp_path, *words).succeeded().output
    for part in ("rank 1: nodes 2 to 4", "gap", "memory a step"):
        assert part in output
    table = output.partition("Label histograms\n")[2].splitlines()[1:6]
    assert [line.split()[2:].count("0") for line in table] == [8] * 5


@pytest.mark.parametrize("out", ["2024_01_05", "mes données (1)"])
def test_out_is_taken_as_typed_and_flags_go_anywhere(tmp_path, out):
    (tmp_path / "mine").mkdir()
    train(tmp_path, "--config-dir", "mine", *QUADRATIC, "--run", f"out={out}").succeeded()
    assert (tmp_path / out / "summary.json").exists()


def test_the_own_problem_example_learns_and_exports_to_a_plain_module(tmp_path):
    words = ("problem._target_=own_problem.FairClassifier", "steps=100", f"out={tmp_path}")
    train(EXAMPLES, *words).succeeded()
    assert rows(tmp_path)[-1]["test_accuracy"] > 0.85
    assert model(tmp_path)["y.value"].sum().item() == pytest.approx(1)

    dminimax(tmp_path, "export", ".", "--out", "plain.pt").succeeded()
    module = nn.Sequential(nn.Flatten(), nn.Linear(64, 10))
    module.load_state_dict(torch.load(tmp_path / "plain.pt", weights_only=True))
    images, labels = map(torch.tensor, load_digits(return_X_y=True))
    assert (module(images.float() / 16).argmax(1) == labels).float().mean() > 0.85
    assert b"dminimax" not in (tmp_path / "plain.pt").read_bytes()
    assert "exists already" in dminimax(tmp_path, "export", ".", "--out", "plain.pt").error()


def test_the_own_data_example_learns(tmp_path):
    words = ("problem=auc", "data._target_=own_data.rings", "data.noise=0.2", "steps=100")
    train(EXAMPLES, *words, "procs=2", f"out={tmp_path}").succeeded()
    assert json.loads((tmp_path / "summary.json").read_text())["auc"] > 0.95


def test_a_plain_function_in_the_class_body_projects_y(tmp_path):
    train(tmp_path, *TOY, "problem._target_=toys.Clipped", "out=run").succeeded()
    y = model(tmp_path / "run")["y.value"]
    assert y.min() >= 0.25 and y.max() <= 0.5


@pytest.mark.parametrize("problem", ["robust", "adversarial", "auc", "group_dro", "gan"])
def test_autocast_changes_a_loss_by_rounding_only(tmp_path, problem):
    words = [
        f"problem={problem}",
        "steps=1",
        "nodes=2",
        "gradient_samples=0",
        "autocast=false,true",
    ]
    words += ["problem.scores=none"] * (problem == "gan")
    train(tmp_path, "-m", *words, "out=sweep").succeeded()
    exact, narrow = (rows(tmp_path / "sweep" / job)[-1]["loss"] for job in "01")
    assert narrow != exact and narrow == pytest.approx(exact, abs=0.05)


def test_a_graph_with_too_many_possible_edges_trains_without_listing_them(tmp_path):
    train(tmp_path, *QUADRATIC, "graph=random_matchings", "nodes=200", "out=run").succeeded()
    assert json.loads((tmp_path / "run/run.json").read_text())["graph"]["edges"] is None


def test_a_label_column_may_look_like_a_number(tmp_path):
    lines = "".join(f"{i % 3},{i % 2},{i}\n" for i in range(24))
    (tmp_path / "t.csv").write_text(f"1.1,1.10,a\n{lines}")
    train(tmp_path, "data=table", "data.path=t.csv", "data.label=1.10", "steps=1", "out=run")
    assert json.loads((tmp_path / "run" / "run.json").read_text())["class_names"] == ["0", "1"]


def test_the_positive_class_is_named_in_any_of_its_spellings(tmp_path):
    lines = "".join(f"{i},{['SICK', 'well', 'sick'][i % 3]}\n" for i in range(24))
    (tmp_path / "t.csv").write_text(f"a,label\n{lines}")
    words = ("problem=auc", "data=table", "data.path=t.csv", "problem.positive=sick", "steps=1")
    assert "Positive: SICK " in train(tmp_path, *words).succeeded().output
