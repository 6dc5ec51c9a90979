"""Five sites in network namespaces, of which three are behind NAT and a firewall."""

import json
import shutil
import subprocess
import sys

import pytest
from commands import FIXTURES, train, wait_until
from faults.namespaces import Cluster

from dminimax.comm.mesh.identity import Identity

WORDS = ["problem._target_=braked.Robust", "problem.attack_steps=0", "steps=400", "eval_every=0"]
WORDS += ["log_every=10", "links=slow", "method=adamw", "lr_schedule=linear"]


@pytest.mark.slow
def test_sites_behind_nat_train_on_when_one_of_two_open_sites_dies(tmp_path):
    if not shutil.which("nft"):
        pytest.skip("the firewall needs nftables")

    def rows(node, name):
        file = tmp_path / f"{node}/{name}"
        return [*map(json.loads, file.read_text().split("\n")[:-1])] if file.exists() else []

    names = [Identity.create(tmp_path / f"{node}.key").fingerprint for node in range(5)]
    lines = [f"{f'host{node}:7000' if node < 2 else '-'} {name}" for node, name in enumerate(names)]
    (tmp_path / "peers.txt").write_text("\n".join(lines))
    (tmp_path / "brake").touch()
    with Cluster(5, tmp_path) as cluster:
        hosts = ["host0", "host1", *(cluster.hide(f"host{node}") for node in (2, 3, 4))]
        call = "import socket; socket.create_connection(('host2', 7000), 0.5)"
        with pytest.raises(subprocess.CalledProcessError):
            cluster.run("host0", "sh", "-c", f'{sys.executable} -c "{call}" 2> dropped')
        assert "timed out" in (tmp_path / "dropped").read_text()
        command = [sys.executable, "-m", "dminimax", "train", *WORDS, "peers=peers.txt"]
        env = {"PYTHONPATH": FIXTURES, "no_proxy": "*"}
        sites = [
            cluster.start(h, *command, f"key={n}.key", f"out={n}", **env)
            for n, h in enumerate(hosts)
        ]
        wait_until(
            lambda: len(rows(2, "metrics.jsonl")) > 3 or any(s.poll() is not None for s in sites)
        )
        sites[0].kill()
        (tmp_path / "brake").unlink()
        assert [site.wait(300) for site in sites[1:]] == [0] * 4, cluster.log("host1")
    assert [row["live"] for row in rows(4, "members.jsonl")] == [[0, 1, 2, 3, 4], [1, 2, 3, 4]]
    train(tmp_path, *WORDS, "nodes=5", "out=plain").succeeded()
    found, plain = (rows(out, "metrics.jsonl")[-1]["test_accuracy"] for out in (4, "plain"))
    print(f"accuracy {found:.3f}, and {plain:.3f} in a plain run")
    assert (
        found > plain - 0.02
    )  # two standard errors of 360 test images, with a fifth of the data gone
