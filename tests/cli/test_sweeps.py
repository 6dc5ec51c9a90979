"""`dminimax train -m`, with each of Hydra's sweepers and launchers that we support."""

import json
import os

import pytest
import yaml
from commands import (
    FIXTURES,
    QUADRATIC,
    TOY,
    assert_same_run,
    contents,
    printed_command,
    rows,
    train,
)
from wandb_files import read_offline_runs

pytestmark = pytest.mark.slow

EXPERIMENT = """# @package _global_
defaults:
  - override /problem: quadratic
steps: 4
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      method: dadast,dtiada
      method.lr_x: 0.1,0.2
"""


def config(run):
    return yaml.safe_load((run / "config.yaml").read_text())


def test_a_sweep_gives_a_folder_and_a_wandb_run_for_each_job_and_one_report(tmp_path):
    axes = ("method=dadast,dtiada", "graph=ring,star", "seed=0,1")
    train(
        tmp_path, "-m", *QUADRATIC, *axes, "wandb.mode=offline", "report.panels=graph"
    ).succeeded()
    (sweep,) = tmp_path.glob("multirun/*/*")
    assert len({rows(sweep / str(job))[-1]["loss"] for job in range(8)}) == 8
    mirrors = read_offline_runs(sweep)
    assert len({mirror.id for mirror in mirrors}) == 8
    assert {mirror.group for mirror in mirrors} == {str(sweep.relative_to(tmp_path))}
    for job, mirror in enumerate(mirrors):
        assert mirror.summary["loss"] == rows(sweep / str(job))[-1]["loss"]
        assert mirror.config["seed"] == job % 2
    assert list(sweep.rglob("*.html")) == [sweep / "report/index.html"]


def test_out_names_the_sweeps_folder_and_wandb_continues_on_resume(tmp_path):
    words = ("-m", *QUADRATIC, "procs=2", "wandb.mode=offline", "out=sweep")
    train(tmp_path, *words, "steps=3").succeeded()
    before = [(tmp_path / "sweep" / name).read_text() for name in ("multirun.yaml", "0/run.json")]
    assert "already holds a sweep" in train(tmp_path, *words).error()
    assert before == [
        (tmp_path / "sweep" / name).read_text() for name in ("multirun.yaml", "0/run.json")
    ]
    train(tmp_path, *words, "resume=auto").succeeded()
    first, second = read_offline_runs(tmp_path)
    assert (first.id, first.group, first.exit_code) == (second.id, second.group, 0)
    assert first.resumes and second.resumes
    steps = [row["step"] for row in first.history + second.history if "consensus_x" in row]
    assert steps == list(range(7))


def test_each_job_may_name_its_own_folder(tmp_path):
    train(tmp_path, "-m", *QUADRATIC, "seed=3,4", "out=runs/seed-${seed}").succeeded()
    assert [config(tmp_path / f"runs/seed-{seed}")["seed"] for seed in (3, 4)] == [3, 4]
    assert not (tmp_path / "multirun").exists()


@pytest.mark.parametrize(
    ("rate", "code", "said"), [("1e200", 0, "diverged at step"), ("-1", 1, "job 0 of the sweep")]
)
def test_a_diverged_or_refused_job_does_not_stop_the_sweep(tmp_path, rate, code, said):
    words = ("method=dgda", f"method.lr_x={rate},0.01", "steps=30", "out=sweep", "procs=2")
    result = train(tmp_path, "-m", *QUADRATIC, *words)
    assert result.code == code
    assert said in result.output
    assert "Traceback" not in result.output
    assert list(tmp_path.glob("sweep/*/summary.json")) == [tmp_path / "sweep/1/summary.json"]


@pytest.mark.parametrize(
    ("words", "code", "said"),
    [("dry_run=true", 0, "bytes sent a step"), ("method.lr_x=-1", 1, "lr_x must be at least 0")],
)
def test_a_sweep_that_runs_nothing_leaves_nothing(tmp_path, words, code, said):
    result = train(tmp_path, "-m", *QUADRATIC, "seed=0,1", words)
    assert (result.code, result.output.count(said)) == (code, 2)
    assert not contents(tmp_path)


@pytest.mark.parametrize(
    ("words", "rates"), [((), [0.1, 0.2, 0.1, 0.2]), (("method.lr_x=0.3",), [0.3, 0.3])]
)
def test_an_experiment_file_may_hold_a_sweep(tmp_path, words, rates):
    (tmp_path / "conf/experiment").mkdir(parents=True)
    (tmp_path / "conf/experiment/mine.yaml").write_text(EXPERIMENT)
    train(tmp_path, "--config-dir", "conf", "experiment=mine", "out=sweep", *words).succeeded()
    jobs = sorted(tmp_path.glob("sweep/[0-9]"))
    assert [config(job)["method"]["lr_x"] for job in jobs] == rates


def test_optuna_gets_the_objective_and_survives_divergence(tmp_path):
    pytest.importorskip("hydra_plugins.hydra_optuna_sweeper")
    words = ("hydra/sweeper=optuna", "hydra/sweeper/sampler=grid", "hydra.sweeper.n_jobs=1")
    words += ("method=dgda", "method.lr_x=choice(0.01,0.05,1e200)", "objective=grad_x_norm_sq")
    train(tmp_path, "-m", *QUADRATIC, *words, "steps=30", "out=sweep").succeeded()
    finals = [json.loads(path.read_text()) for path in tmp_path.glob("sweep/*/summary.json")]
    found = yaml.safe_load((tmp_path / "sweep/optimization_results.yaml").read_text())
    assert len(finals) == 2
    assert found["best_value"] == min(final["grad_x_norm_sq"] for final in finals)


def test_submitit_runs_a_job_with_workers_of_its_own(tmp_path):
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
    words = ("hydra/launcher=submitit_local", "procs=2", "out=sweep")
    train(tmp_path, "-m", *QUADRATIC, *words).succeeded()
    assert rows(tmp_path / "sweep/0")[-1]["step"] == 6


@pytest.mark.parametrize(("procs", "signals"), [(1, "SIGTERM,SIGUSR2"), (2, "SIGUSR2")])
def test_a_job_that_submitit_preempts_is_saved_requeued_and_resumed(tmp_path, procs, signals):
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
    words = ("-m", *TOY, "hydra/launcher=submitit_local", f"procs={procs}", "out=sweep")
    path = os.pathsep.join([str(FIXTURES), *filter(None, [os.environ.get("PYTHONPATH")])])
    train(tmp_path, *words, env={"MISHAP": f"{signals} 3 2", "PYTHONPATH": path}).succeeded()
    said = "".join(path.read_text() for path in tmp_path.glob("sweep/.submitit/*/*.err"))
    assert "stopped by SIGUSR2" in said and "Resuming" in said
    train(tmp_path, *TOY, "out=unbroken").succeeded()
    assert_same_run(tmp_path / "sweep/0", tmp_path / "unbroken", 1e-9)


@pytest.mark.parametrize("sampler", ["sampler.seed=null", "sampler.seed=1"])
def test_a_stopped_search_prints_a_command_that_works(tmp_path, sampler):
    pytest.importorskip("hydra_plugins.hydra_optuna_sweeper")
    words = ("-m", *(word for word in TOY if "lr_x" not in word), "method.lr_x=interval(0.01,0.1)")
    words += ("hydra/sweeper=optuna", "hydra.sweeper.n_trials=2", "hydra.sweeper.n_jobs=1")
    words += (f"hydra.sweeper.{sampler}", "out=sweep")
    stopped = train(tmp_path, *words, env={"MISHAP": "SIGTERM 3 2"})
    rate, is_seeded = config(tmp_path / "sweep/0")["method"]["lr_x"], "null" not in sampler
    if not is_seeded:
        assert "cannot be resumed" in train(tmp_path, *words, "resume=auto").error()
    train(tmp_path, *printed_command(stopped.output)).succeeded()
    assert config(tmp_path / "sweep/0")["method"]["lr_x"] == rate
    assert len(list(tmp_path.glob("sweep/*/summary.json"))) == 1 + is_seeded
    if is_seeded:
        other = train(tmp_path, *words, "method.lr_x=interval(0.001,0.002)", "resume=auto")
        assert other.code == 1 and "the search now draws method.lr_x" in other.output
