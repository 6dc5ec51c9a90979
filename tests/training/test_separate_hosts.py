"""Ranks started one by one, each in a folder of its own, as on hosts that share no disk."""

import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path

from commands import TOY, Command, Result, assert_same_run, train

from dminimax.comm.joining import STORE_FILE_VARIABLE


def on_two_hosts(folder, *words, second_also=()):
    store = Path(tempfile.mkdtemp(dir=folder), "store")
    env = {"WORLD_SIZE": "2", "GLOO_SOCKET_IFNAME": "lo", STORE_FILE_VARIABLE: str(store)}
    with ExitStack() as stack:
        commands = []
        for rank, own in enumerate([(), second_also]):
            host = folder / f"host{rank}"
            host.mkdir(exist_ok=True)
            command = Command(host, "train", *words, *own, env=env | {"RANK": str(rank)})
            commands.append(stack.enter_context(command))
        return [command.result() for command in commands]


def test_hosts_resume_from_the_newest_step_that_all_hold(tmp_path):
    words = (*TOY, "out=run", "resume=auto")
    assert all(map(Result.succeeded, on_two_hosts(tmp_path, *words)))
    unbroken = shutil.copytree(tmp_path / "host0/run", tmp_path / "unbroken")
    held = [path.name[:9] for path in tmp_path.glob("host1/run/checkpoints/*/*.pt")]
    assert held == ["nodes-2-3"] * 2

    shutil.rmtree(tmp_path / "host1/run/checkpoints/step-00000008")
    first, _ = map(Result.succeeded, on_two_hosts(tmp_path, *words))
    assert "after step 4" in first.output
    assert_same_run(tmp_path / "host0/run", unbroken)
    assert "no file for node 2" in train(tmp_path / "host0", *words).error()


def test_ranks_that_disagree_are_refused_on_every_host(tmp_path):
    for change, key in (("method.lr_x=0.5", "method.lr_x"), ("graph=star", "graph")):
        for result in on_two_hosts(tmp_path, *TOY, second_also=[change]):
            assert f"ranks disagree on {key}" in result.error()
    assert not list(tmp_path.glob("host*/*"))
