"""What the launchers hand to torchrun, seen through stand-ins, and where a real job listens."""

import contextlib
import ipaddress
import os
import signal
import socket
import struct
import subprocess
from pathlib import Path

import pytest
from commands import living
from faults.runs import ENVIRONMENT, GAME, LAUNCH, PATIENCE, last_step, wait_until

AWKWARD = [
    "data.path='my data (1).csv'",
    'wandb.name="it\'s $HOME `id` *"',
    "wandb.tags=[a, b]",
    "report={panels: graph}",
    "wandb.group=${method._target_}\\\n;",
]
STAND_INS = {
    "dminimax-torchrun": r'printf "%s\0" "$@"; exit "${STATUS:-0}"',
    "srun": '"$@"',
    "scontrol": 'if [ "$1" = show ]; then printf "a1\\na2\\n"; else echo "$@" >&2; fi',
    "squeue": 'echo "$STATE"',
}
CLUSTER = {"HOSTS": "2", "RENDEZVOUS": "elsewhere"}
JOB = {"SLURM_JOB_ID": "7", "SLURM_JOB_NUM_NODES": "2", "SLURM_JOB_NODELIST": "a[1-2]"}


@pytest.fixture
def launch(tmp_path):
    for name, body in STAND_INS.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)

    def run(script, *words, **variables):
        environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "TMPDIR": str(tmp_path)}
        environment |= CLUSTER | JOB | variables
        command = ["bash", LAUNCH / script, *words]
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    return run


def received(result):
    """torchrun's own options, and the words for `dminimax train`."""
    options, _, words = result.stdout.partition("-m\0dminimax\0train\0")
    return options.split("\0")[:-1], words.split("\0")[:-1]


@pytest.mark.parametrize("script", ["one-host.sh", "many-hosts.sh", "slurm.sbatch"])
def test_overrides_arrive_untouched(launch, script):
    words = ["-m", *AWKWARD, "out='a b'", "resume=auto"]
    options, arrived = received(launch(script, *words, PROCS="gpu", RESTARTS="5"))
    assert arrived == words
    assert {"--nproc-per-node=gpu", "--max-restarts=5"} <= set(options)


@pytest.mark.parametrize(
    ("words", "variables", "cause"),
    [
        ([], {"HOSTS": ""}, "set HOSTS"),
        ([], {"HOSTS": "a,b"}, "set HOSTS"),
        ([], {"RENDEZVOUS": ""}, "set RENDEZVOUS"),
        ([], {"RESTARTS": "1"}, "resume=auto"),
        (["nodes=4"], {"HOSTS": "1:2"}, "resume=auto"),
        (["resume=auto"], {"HOSTS": "1:2"}, "nodes=N"),
    ],
)
def test_many_hosts_refuses_what_would_fail_later(launch, words, variables, cause):
    result = launch("many-hosts.sh", *words, **variables)
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr


def test_many_hosts_restarts_only_runs_that_resume(launch):
    assert "--max-restarts=0" in received(launch("many-hosts.sh"))[0]
    assert "--max-restarts=3" in received(launch("many-hosts.sh", "resume=auto"))[0]


def test_the_rendezvous_host_knows_itself_without_dns(launch):
    here = {"RENDEZVOUS": f"{socket.gethostname()}.service:1234", "RENDEZVOUS_OPTIONS": "a=1"}
    assert "--rdzv-conf=is_host=1,a=1" in received(launch("many-hosts.sh", **here))[0]
    assert "--rdzv-conf=" in received(launch("many-hosts.sh"))[0]


def test_a_slurm_job_resumes_in_its_own_folder_with_a_process_for_each_gpu(launch):
    options, words = received(launch("slurm.sbatch", "seed=1", SLURM_GPUS_ON_NODE="8"))
    assert words == ["seed=1", "out=runs/slurm-7", "resume=auto"]
    assert {"--nnodes=2", "--nproc-per-node=8", "--rdzv-endpoint=a1:20007"} <= set(options)


@pytest.mark.parametrize(
    ("status", "state", "asked"),
    [(143, "RUNNING", "requeue 7\n"), (143, "COMPLETING", ""), (1, "RUNNING", "")],
    ids=["stopped", "cancelled", "failed"],
)
def test_only_a_stopped_slurm_job_requeues_itself(launch, status, state, asked):
    result = launch("slurm.sbatch", STATUS=str(status), STATE=state)
    assert (result.returncode, result.stderr) == (status, asked)


def test_many_hosts_with_one_host_is_one_host(launch):
    options, words = received(launch("many-hosts.sh", "resume=auto", HOSTS="1"))
    assert words == ["resume=auto"]
    assert {"--nproc-per-node=1", "--max-restarts=3", "--local-addr=127.0.0.1"} <= set(options)


def family(root):
    """The process and its descendants, eldest first."""
    pids, parents = [root], {pid: parent for pid, parent, _ in living()}
    for each in pids:
        pids += sorted(pid for pid, parent in parents.items() if parent == each)
    return pids


def listening(pids):
    """The addresses on which these processes accept TCP connections."""
    sockets = set()
    for path in (path for pid in pids for path in Path(f"/proc/{pid}/fd").iterdir()):
        with contextlib.suppress(FileNotFoundError):  # it has just been closed
            sockets.add(str(path.readlink()))
    for table in Path("/proc/net").glob("tcp*"):
        for fields in map(str.split, table.read_text().splitlines()[1:]):
            if fields[3] == "0A" and f"socket:[{fields[9]}]" in sockets:
                packed = bytes.fromhex(fields[1].partition(":")[0])
                words = [struct.pack("=I", word) for (word,) in struct.iter_unpack(">I", packed)]
                yield ipaddress.ip_address(b"".join(words))


@pytest.mark.slow
@pytest.mark.parametrize("script", ["one-host.sh", "slurm.sbatch"])
def test_a_job_on_one_host_listens_on_loopback_only_and_restarts(tmp_path, script):
    (tmp_path / "srun").write_text('#!/bin/sh\nexec "$@"\n')
    (tmp_path / "srun").chmod(0o755)
    (tmp_path / "brake").touch()
    environment = os.environ | ENVIRONMENT | JOB | {"SLURM_JOB_NUM_NODES": "1"}
    environment |= {"PROCS": "2", "RESTARTS": "1", "TMPDIR": str(tmp_path)}
    environment["PATH"] = f"{tmp_path}:{environment['PATH']}"
    environment["PYTHONPATH"] += f":{LAUNCH.parent / 'src'}"
    command = ["bash", LAUNCH / script, *GAME, "steps=200", "out=run", "resume=auto"]

    def check_after(step):
        wait_until(lambda: last_step(tmp_path / "run") > step or job.poll() is not None)
        addresses = list(listening(family(job.pid)))
        assert len(addresses) >= 2  # gloo, in each worker
        assert all(address.is_loopback for address in addresses), addresses

    with subprocess.Popen(command, cwd=tmp_path, env=environment) as job:
        try:
            check_after(0)
            os.kill(family(job.pid)[-1], signal.SIGKILL)
            check_after(last_step(tmp_path / "run") + 10)
            (tmp_path / "brake").unlink()
            assert job.wait(PATIENCE) == 0
        finally:
            for pid in family(job.pid) if job.poll() is None else ():
                os.kill(pid, signal.SIGKILL)
    assert last_step(tmp_path / "run") == 200
