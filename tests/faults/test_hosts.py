"""launch/many-hosts.sh on several hosts, each with its own name and network stack."""

import re

import pytest
from faults.namespaces import Cluster, slow
from faults.runs import (
    ENVIRONMENT,
    GAME,
    LAUNCH,
    PATIENCE,
    assert_same_run,
    last_step,
    train_alone,
    wait_until,
)

TIMEOUT = 12
ONE_EACH = [f"nodes-{node}-{node}" for node in range(4)]


@pytest.fixture
def cluster(tmp_path):
    with Cluster(4, tmp_path) as cluster:
        yield cluster


def join(cluster, host, *overrides, **options):
    options = ENVIRONMENT | {"HOSTS": 4, "RENDEZVOUS": "host0"} | options
    return cluster.start(host, LAUNCH / "many-hosts.sh", *GAME, *overrides, "out=run", **options)


def assert_all_finish(cluster, agents):
    for host, agent in agents.items():
        assert agent.wait(PATIENCE) == 0, cluster.log(host)


def hosted_nodes(out):
    """By process, in the newest whole checkpoint."""
    whole = sorted(out.glob("checkpoints/*/complete"))
    files = whole[-1].parent.glob("nodes-*") if whole else []
    return sorted(path.name.split(".")[0] for path in files)


@pytest.mark.slow
@pytest.mark.parametrize("size", [2, pytest.param(4, marks=slow)])
def test_hosts_train_to_the_one_host_result(tmp_path, size):
    with Cluster(size, tmp_path) as cluster:
        agents = {host: join(cluster, host, "steps=20", HOSTS=size) for host in cluster.addresses}
        assert_all_finish(cluster, agents)
    assert len(hosted_nodes(tmp_path / "run")) == size
    assert_same_run(tmp_path / "run", train_alone(tmp_path, *GAME, "steps=20"), tolerance=1e-9)


@slow
def test_a_run_survives_losing_a_host_and_getting_it_back(cluster, tmp_path):
    def elastic(host):
        options = {"HOSTS": "3:4", "RENDEZVOUS_OPTIONS": "last_call_timeout=15"}
        return join(cluster, host, "steps=300", "resume=auto", f"timeout={TIMEOUT}", **options)

    out, brake = tmp_path / "run", tmp_path / "brake"
    brake.touch()
    agents = {host: elastic(host) for host in cluster.addresses}
    wait_until(lambda: hosted_nodes(out) == ONE_EACH)
    cluster.unplug("host2")
    agents["host2"].kill()
    wait_until(lambda: len(hosted_nodes(out)) == 3)
    cluster.plug("host2")
    agents["host2"] = elastic("host2")
    wait_until(lambda: hosted_nodes(out) == ONE_EACH)
    brake.unlink()
    assert_all_finish(cluster, agents)
    assert_same_run(out, train_alone(tmp_path, *GAME, "steps=300"), tolerance=1e-9)


@slow
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda cluster: cluster.unplug("host2"), r"error: node 2 .*on host host2 went silent"),
        (
            lambda cluster: cluster.cut("host1", "host2"),
            r"error: node ([12]) .*on host host\1 went silent towards node ([12]) .*on host host\2",
        ),
    ],
    ids=["a host's cable", "between two hosts"],
)
def test_a_cut_link_is_named_within_the_timeout(cluster, tmp_path, fault, message):
    (tmp_path / "brake").touch()
    agents = {host: join(cluster, host, f"timeout={TIMEOUT}") for host in cluster.addresses}
    wait_until(lambda: last_step(tmp_path / "run") > 3)
    fault(cluster)
    witnesses = ("host0", "host1", "host3")
    wait_until(
        lambda: all("dminimax: error" in cluster.log(host) for host in witnesses), TIMEOUT + 1
    )
    for host in witnesses:
        assert re.search(message, cluster.log(host)), cluster.log(host)
        assert agents[host].wait(PATIENCE) != 0
