"""launch/slurm.sbatch on a real Slurm, whose daemons run on network-namespace hosts."""

import os
import re
import shutil

import pytest
from faults.namespaces import Cluster, slow
from faults.runs import (
    ENVIRONMENT,
    GAME,
    LAUNCH,
    assert_same_run,
    last_step,
    train_alone,
    wait_until,
)

pytestmark = [slow, pytest.mark.skipif(not shutil.which("slurmctld"), reason="needs slurm-wlm")]

CONFIGURATION = """
ClusterName=test
SlurmctldHost=host0
AuthInfo=socket={folder}/munge.socket,cred_expire=10
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SchedulerParameters=sched_interval=2
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=host[0-1] CPUs=1
PartitionName=low Nodes=ALL Default=YES PriorityTier=1 GraceTime={grace}
PartitionName=high Nodes=ALL PriorityTier=2
"""
# No periodic checkpoints, so a job can only resume from what it saved when it was stopped.
JOB = [*GAME, "steps=300", "checkpoint_every=0", "wandb.tags=['a b', \"it's\"]"]


class Slurm:
    def __init__(self, cluster, folder, *, grace):
        self._cluster, self._folder = cluster, folder
        (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder, grace=grace))
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(os.urandom(128))
        files = (
            ("key-file", "key"),
            ("socket", "socket"),
            ("pid-file", "pid"),
            ("seed-file", "seed"),
        )
        options = [f"--{option}={folder}/munge.{suffix}" for option, suffix in files]
        cluster.start("host0", "munged", "--foreground", "--force", *options)
        wait_until((folder / "munge.socket").exists)
        cluster.start("host0", "slurmctld", "-D")
        for host in cluster.addresses:
            cluster.start(host, "sh", "-c", "slurmd -D; exit")  # the shell reaps orphans
        wait_until(lambda: self("sinfo", "-h", "-p", "low", "-o", "%t") == "idle")

    def __call__(self, *command):
        return self._cluster.run("host0", *command).strip()

    def submit(self, *options):
        """Job 1, held back by the brake, once it is training."""
        (self._folder / "brake").touch()
        self("sbatch", *options, LAUNCH / "slurm.sbatch", *JOB)
        wait_until(lambda: last_step(self._folder / "runs/slurm-1") > 3)

    def state(self):
        return self("squeue", "-h", "-t", "all", "-j", 1, "-o", "%T")

    def output(self):
        return (self._folder / "slurm-1.out").read_text()


@pytest.fixture
def start_slurm(tmp_path, monkeypatch):
    for name, value in (ENVIRONMENT | {"SLURM_CONF": str(tmp_path / "slurm.conf")}).items():
        monkeypatch.setenv(name, value)
    with Cluster(2, tmp_path) as cluster:
        yield lambda *, grace=0: Slurm(cluster, tmp_path, grace=grace)


def assert_resumes_where_it_stopped(slurm, folder):
    wait_until(lambda: slurm.state() != "RUNNING")
    (folder / "brake").unlink()
    wait_until(lambda: slurm.state() in ("COMPLETED", "FAILED"))
    output = slurm.output()
    assert slurm.state() == "COMPLETED", output
    stopped = re.search(r"stopped by SIGTERM after step (\d+)", output)
    assert stopped, output
    assert re.findall(r"Resuming .* after step (\d+)", output) == [stopped[1]]
    assert_same_run(folder / "runs/slurm-1", train_alone(folder, *JOB), tolerance=1e-9)
    assert "- a b\n  - it's\n" in (folder / "runs/slurm-1/config.yaml").read_text()


@pytest.mark.parametrize(("hosts", "procs", "grace"), [(1, 2, 0), (2, 1, 30)])
def test_a_preempted_job_saves_and_comes_back(start_slurm, tmp_path, hosts, procs, grace):
    slurm = start_slurm(grace=grace)
    slurm.submit(f"--nodes={hosts}", f"--export=ALL,PROCS={procs}")
    slurm("sbatch", "--partition=high", "--nodes=2", "--wrap=true")
    assert_resumes_where_it_stopped(slurm, tmp_path)


def test_a_job_near_its_time_limit_saves_and_comes_back(start_slurm, tmp_path):
    slurm = start_slurm()
    slurm.submit("--time=10")
    slurm("scontrol", "update", "JobId=1", "TimeLimit=2")
    wait_until(lambda: slurm.state() == "PENDING")
    slurm("scontrol", "update", "JobId=1", "TimeLimit=10")
    assert_resumes_where_it_stopped(slurm, tmp_path)


def test_a_cancelled_job_saves_and_stays_cancelled(start_slurm):
    slurm = start_slurm()
    slurm.submit()
    slurm("scancel", 1)
    wait_until(lambda: slurm.state() not in ("RUNNING", "COMPLETING"))
    assert slurm.state() == "CANCELLED"
    assert "which is saved" in slurm.output()
