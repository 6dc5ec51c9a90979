"""The command under torchrun. Each test starts three processes from nothing, so there are few."""

import contextlib
import shutil
import socket
import subprocess
import time
from pathlib import Path

import pytest
from commands import (
    PATIENCE,
    QUADRATIC,
    TOY,
    assert_same_run,
    children_of,
    has_reached,
    living,
    rows,
    start_torchrun,
    torchrun,
    train,
    wait_until,
)
from wandb_files import read_offline_runs

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_a_sweep_of_the_examples_gives_eight_folders_and_wandb_runs_and_one_report(tmp_path):
    for name in ("own_problem.py", "own_data.py"):
        shutil.copy(EXAMPLES / name, tmp_path)
    words = ("problem._target_=own_problem.FairClassifier", "data._target_=own_data.rings")
    words += ("nodes=4", "steps=3", "data.samples=100", "dtype=float64")
    axes = ("method=dadast,dtiada", "graph=ring,star", "seed=0,1")
    result = torchrun(tmp_path, "-m", *words, *axes, "wandb.mode=offline", "report=true")
    assert result.succeeded().output.count("Launching 8 jobs") == 1
    (sweep,) = tmp_path.glob("multirun/*/*")
    assert len({rows(sweep / str(job))[-1]["loss"] for job in range(8)}) == 8
    assert len({mirror.id for mirror in read_offline_runs(sweep)}) == 8
    assert list(sweep.rglob("*.html")) == [sweep / "report/index.html"]
    train(tmp_path, *words, "out=alone").succeeded()
    assert_same_run(sweep / "0", tmp_path / "alone", 1e-9)


def test_bad_input_is_told_once_and_leaves_nothing(tmp_path):
    result = torchrun(tmp_path, "nodes=1")
    assert result.code != 0
    assert result.output.count("dminimax: error: more processes (2) than nodes (1)") == 1
    assert "dminimax/cli" not in result.output  # the only traceback is torchrun's own
    assert not list(tmp_path.iterdir())


def test_a_killed_worker_is_restarted_and_the_run_ends_as_if_unbroken(tmp_path):
    words, env = (*TOY, "out=run", "resume=auto"), {"MISHAP": "SIGKILL 3 7"}
    result = torchrun(tmp_path, *words, options=["--max-restarts=1"], env=env)
    assert "after step 4" in result.succeeded().output
    train(tmp_path, *TOY, "procs=2", "out=unbroken").succeeded()
    assert_same_run(tmp_path / "run", tmp_path / "unbroken")


def test_no_worker_outlives_torchrun(tmp_path):
    with start_torchrun(tmp_path, *QUADRATIC, "steps=100000", "out=run") as agent:
        try:
            wait_until(lambda: has_reached(tmp_path / "run", 2))
            workers = set(children_of(agent.pid))
        finally:
            agent.kill()
        assert len(workers) == 2
        wait_until(lambda: workers.isdisjoint(pid for pid, *_ in living()))


@pytest.mark.parametrize(("grace", "saves"), [("1", False), ("100", True)])
def test_the_grace_period_decides_whether_a_long_step_is_saved(tmp_path, grace, saves):
    words = (*TOY, "problem._target_=padded.Net", "checkpoint_every=0", "out=run")
    env = {"TORCH_ELASTIC_SHUTDOWN_TIMEOUT": grace, "HOLD": "hold"}
    (tmp_path / "hold").touch()
    with start_torchrun(tmp_path, *words, env=env, launcher="dminimax.launch.torchrun") as agent:
        try:
            wait_until(lambda: has_reached(tmp_path / "run", 4))
            time.sleep(1)  # step 5 has begun
            agent.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                agent.communicate(timeout=4 if saves else 25)  # torchrun's own period is 30 s
            (tmp_path / "hold").unlink()
            agent.communicate(timeout=PATIENCE)
        finally:
            agent.kill()
    assert bool(list(tmp_path.glob("run/checkpoints/*/complete"))) == saves


def test_the_death_of_the_worker_that_holds_the_store_is_named(tmp_path):
    env = {"MISHAP": "SIGKILL 0 3", "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}
    patient = ["--monitor-interval=1000"]  # or torchrun may end the other worker before it speaks
    with start_torchrun(tmp_path, *TOY, "nodes=2", "out=run", options=patient, env=env) as agent:
        try:
            wait_until(lambda: (tmp_path / "suffered").exists() and not children_of(agent.pid))
        finally:
            agent.kill()
        output = agent.stdout.read()
    assert f"node 0 on host {socket.gethostname()} went silent, and with it the" in output, output
    assert "rendezvous host" not in output
