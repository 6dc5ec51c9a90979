"""Signals, divergence, lost workers and rival runs."""

import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from commands import (
    PATIENCE,
    QUADRATIC,
    TOY,
    Command,
    assert_same_run,
    children_of,
    has_reached,
    model,
    printed_command,
    rows,
    session_of,
    train,
    wait_until,
)

import dminimax as dm
from dminimax.errors import Diverged

pytestmark = pytest.mark.slow

ENDLESS = ("train", *QUADRATIC, "steps=10000000", "out=run", "procs=2")
LOOPBACK = ("0100007F", "0" * 24 + "01000000")  # as /proc writes 127.0.0.1 and ::1


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    train(folder, *TOY, "procs=2", "out=run").succeeded()
    return folder / "run"


@pytest.mark.parametrize("name", ["SIGTERM", "SIGUSR1", "SIGUSR2", "SIGHUP", "SIGINT"])
def test_a_signal_to_one_worker_stops_all_and_the_printed_command_goes_on(tmp_path, unbroken, name):
    folder = tmp_path / "it's a, b é"
    folder.mkdir()
    stopped = train(folder, *TOY, "procs=2", env={"MISHAP": f"{name} 3 2"})
    assert stopped.code == 128 + signal.Signals[name]
    (run,) = folder.glob("outputs/*/*")
    step = rows(run)[-1]["step"]
    assert f"\ndminimax: stopped by {name} after step {step}," in stopped.output
    assert len(list(run.glob(f"checkpoints/step-{step:08d}/*.pt"))) == 2
    assert not (run / "summary.json").exists()
    train(folder, *printed_command(stopped.output)).succeeded()
    assert_same_run(run, unbroken)


@pytest.mark.parametrize(
    ("send", "number"),
    [
        *((os.kill, number) for number in (signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)),
        *((os.killpg, number) for number in (signal.SIGINT, signal.SIGHUP)),
    ],
)
def test_the_launcher_passes_signals_on(tmp_path, send, number):
    with Command(tmp_path, *ENDLESS) as command:
        wait_until(lambda: has_reached(tmp_path / "run", 2))
        send(command.pid, number)
        result = command.result()
        assert not session_of(command.pid)
    assert result.code == 128 + number
    assert (
        f"stopped by {number.name} after step {rows(tmp_path / 'run')[-1]['step']},"
        in result.output
    )


@pytest.mark.parametrize("prefix", [[], ["nohup"]], ids=["plain", "nohup"])
def test_a_closed_terminal_saves_and_stops_a_run_unless_it_is_detached(tmp_path, prefix):
    terminal, its_end = os.openpty()
    command = ["setsid", "--ctty", *prefix, sys.executable, "-m", "dminimax", *ENDLESS[:-1]]
    with subprocess.Popen(
        command,
        cwd=tmp_path,
        stdin=its_end,
        stdout=its_end,
        stderr=its_end,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    ) as process:
        try:
            os.close(its_end)
            wait_until(lambda: has_reached(tmp_path / "run", 2))
            os.close(terminal)
            if prefix:
                time.sleep(1)
                process.terminate()
            assert process.wait(PATIENCE) == 128 + (signal.SIGTERM if prefix else signal.SIGHUP)
        finally:
            process.kill()
    step = rows(tmp_path / "run")[-1]["step"]
    assert (tmp_path / f"run/checkpoints/step-{step:08d}/complete").exists()


def test_a_signal_to_every_process_spares_the_data_loaders(tmp_path):
    """As Slurm sends it."""
    words = (*TOY, "data._target_=toys.streamed_blobs", "steps=10000000", "out=run")
    with Command(tmp_path, "train", *words) as command:
        wait_until(lambda: has_reached(tmp_path / "run", 4))
        loaders = children_of(command.pid)
        assert len(loaders) >= 2
        for pid in loaders:
            for number in (signal.SIGTERM, signal.SIGUSR2, signal.SIGHUP):
                os.kill(pid, number)
        later = rows(tmp_path / "run")[-1]["step"] + 10
        wait_until(lambda: has_reached(tmp_path / "run", later) or not session_of(command.pid))
        os.kill(command.pid, signal.SIGTERM)
        assert "which is saved" in command.result().output


def test_a_stopped_sweep_starts_no_more_jobs_and_resumes_whole(tmp_path, unbroken):
    words = ("-m", *TOY, "seed=0,1")
    stopped = train(tmp_path, *words, env={"MISHAP": "SIGTERM 3 8"})  # in the very last step
    (sweep,) = tmp_path.glob("multirun/*/*")
    assert stopped.code == 143
    assert not (sweep / "1").exists()
    train(tmp_path, *printed_command(stopped.output)).succeeded()
    assert_same_run(sweep / "0", unbroken, 1e-9)
    assert (sweep / "1/summary.json").exists()


def listening_addresses(pids):
    inodes = {os.path.realpath(fd) for pid in pids for fd in Path(f"/proc/{pid}/fd").iterdir()}
    lines = [
        line
        for table in Path("/proc/net").glob("tcp*")
        for line in table.read_text().splitlines()[1:]
    ]
    return [
        fields[1].partition(":")[0]
        for fields in map(str.split, lines)
        if fields[3] == "0A" and any(name.endswith(f"socket:[{fields[9]}]") for name in inodes)
    ]


def test_workers_listen_on_loopback_hold_their_folder_and_end_with_their_launcher(tmp_path):
    with Command(tmp_path, *ENDLESS) as command:
        wait_until(lambda: has_reached(tmp_path / "run", 2))
        assert len(children_of(command.pid)) == 2
        addresses = listening_addresses(session_of(command.pid))
        assert addresses
        assert set(addresses) <= set(LOOPBACK)

        rival = train(tmp_path, *ENDLESS[1:], "procs=1", "resume=auto")
        assert "another run is writing" in rival.error()

        os.kill(command.pid, signal.SIGKILL)
        wait_until(lambda: not session_of(command.pid))


@pytest.mark.parametrize("name", ["SIGKILL", "SIGSTOP"])
def test_a_dead_or_frozen_neighbour_is_named(tmp_path, name):
    words = ("train", *TOY, "procs=4", "timeout=6")
    with Command(tmp_path, *words, env={"MISHAP": f"{name} 2 3"}) as command:
        assert f"node 2 on host {socket.gethostname()} went silent" in command.result().error()
        assert not session_of(command.pid)


def test_divergence_stops_all_ranks_and_keeps_the_last_good_checkpoint(tmp_path):
    words = (*TOY, "procs=2", "steps=100", "out=run")
    result = train(tmp_path, *words, env={"MISHAP": "nan 3 6"})
    assert "diverged at step 6" in result.error()
    assert "node 3" in result.error()
    assert result.code == 3
    assert all(value.isfinite().all() for value in model(tmp_path / "run").values())
    assert not (tmp_path / "run/summary.json").exists()
    train(tmp_path, *words, "steps=20", "resume=auto").succeeded()


def test_the_warning_about_gradients_comes_from_one_rank(tmp_path):
    words = (*QUADRATIC, "method=dgda", "method.lr_x=1e200", "steps=50", "log_every=50", "procs=2")
    result = train(tmp_path, *words)
    assert "diverged at step" in result.error()
    assert result.output.count("warning: a gradient was not finite") == 1


@pytest.mark.parametrize(
    ("problem", "data", "keys"),
    [
        ("bilinear", None, {"method": "dgda", "steps": 400}),
        ("bilinear", None, {"method": "dgda", "steps": 400, "links": "slow"}),
        ("robust", "digits", {"method": {"name": "adamw", "lr_x": 30}, "steps": 8}),
        (
            "robust",
            "digits",
            {"method": {"name": "adamw", "lr_x": 30}, "steps": 8, "gradient_samples": 0},
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:.*does not look ahead")
def test_a_run_that_ends_far_worse_than_it_began_has_diverged(tmp_path, problem, data, keys):
    with pytest.raises(Diverged, match="and that of the gradient has gone from"):
        dm.train(problem, data, out=tmp_path, **keys)
    assert not (tmp_path / "summary.json").exists()


class FarSaddle(dm.Problem):
    def __init__(self):
        super().__init__()
        self.x, self.y = (torch.nn.Parameter(torch.zeros(1)) for _ in range(2))

    def noise(self):
        return None

    def loss(self, _):
        return (self.x**2 + self.y - 1e-5 * self.y**2).sum()


def test_a_loss_may_grow_on_the_way_to_the_solution(tmp_path):
    summary = dm.train(FarSaddle, method=dm.methods.dgda(0.1, 1e4), steps=50, out=tmp_path)
    assert summary["loss"] == pytest.approx(25_000)


class Bowl(dm.Problem):
    """Its loss starts at 1, and its gradient's norm far below that."""

    def __init__(self, depth=0.0):
        super().__init__()
        self.x, self.depth = torch.nn.Parameter(torch.ones(400)), depth

    def noise(self):
        return None

    def loss(self, _):
        return self.x.square().mean() - self.depth * (self.x - 1).abs().mean() ** 3


def test_with_no_y_a_loss_may_fall_however_far_but_not_climb(tmp_path):
    with pytest.raises(Diverged, match="from 1 to 13"):  # x is multiplied by −1.07 a step
        dm.train(Bowl, method=dm.methods.dgda(414), steps=20, out=tmp_path / "up")
    summary = dm.train(Bowl(1.0), method=dm.methods.dgda(20), steps=21, out=tmp_path / "down")
    assert summary["loss"] < -1000


def test_a_loss_that_blows_up_without_overflowing_is_divergence(tmp_path):
    words = ("problem=bilinear", "method=dgda", "method.lr_x=0.5", "method.lr_y=0.5", "steps=1500")
    result = train(tmp_path, *words, "procs=2", "out=run")
    assert "the size of the loss has grown" in result.error()
    assert result.output.count("on a bilinear game it is expected to circle or diverge") == 1
    assert result.code == 3
    assert 1e4 < max(abs(row.get("loss", 0)) for row in rows(tmp_path / "run")) < 1e10
