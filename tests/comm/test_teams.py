"""A node of several processes is one node on all of their samples."""

import json

import pytest
import torch
from commands import TOY, assert_same_run, train
from spawning import spawn
from torch import nn

import dminimax as dm

SETTINGS = {
    "exact": ("ring", "dadast", {}),
    "overlap": ("one_peer", "adamw", {"overlap": True, "wire": "int8"}),
    "summed": ("ring", "dadast_adam", {"links": "slow", "delay": 1}),
    "local steps": ("one_peer", "dadast_adam_gt", {"links": "slow", "local_steps": 2}),
    "centralized": ("centralized", "dadast", {}),
}


def play(procs_per_node, nodes):
    results = {}
    for name, (graph, method, options) in SETTINGS.items():
        graph = getattr(dm.graphs, graph)(nodes)
        network = dm.Network(graph, procs_per_node=procs_per_node, **options)
        torch.manual_seed(network.rank)
        x, y = nn.Linear(5, 3).double(), torch.zeros(1, dtype=torch.float64, requires_grad=True)
        optimizer = dm.Minimax(x, y, getattr(dm.methods, method)(0.05, 0.05), network)
        generator = torch.Generator().manual_seed(network.hosted[0])
        for _ in range(15):
            batch = torch.randn(6, 5, dtype=torch.float64, generator=generator)
            own = batch.chunk(procs_per_node)[network.rank % procs_per_node]
            optimizer.zero_grad()
            (x(own + y).sin().mean() - y.square().sum()).backward()
            optimizer.step()
        values = torch.cat([each.detach().flatten() for each in (*x.parameters(), y)])
        results[name] = {"values": values, "metrics": optimizer.metrics()}
        network.close()
    return results


@pytest.mark.parametrize(("size", "nodes"), [(2, 2), (3, 1)])
def test_a_team_equals_one_process_with_the_whole_batch(size, nodes):
    alone, teams = spawn(nodes, play, 1, nodes), spawn(size * nodes, play, size, nodes)
    for rank, results in enumerate(teams):
        for name, result in results.items():
            expected, first = alone[rank // size][name], teams[rank // size * size][name]
            torch.testing.assert_close(result["values"], expected["values"], rtol=0, atol=1e-9)
            assert torch.equal(result["values"], first["values"])
            if name not in ("centralized", "summed"):  # whose consensus is rounding
                assert result["metrics"] == pytest.approx(expected["metrics"])


def sent_by_each():
    network = dm.Network(dm.graphs.ring(), procs_per_node=2)
    x = nn.Sequential(nn.Linear(100, 100), nn.BatchNorm1d(100))
    optimizer, sent = dm.Minimax(x, None, dm.methods.dgda(), network), [0] * 4
    send = network.processes.send

    def counting(tensor, peer, tag):
        sent[peer] += tensor.nbytes
        return send(tensor, peer, tag)

    network.processes.send = counting
    x(torch.randn(4, 100, generator=torch.Generator().manual_seed(network.rank))).sum().backward()
    optimizer.step()
    return sent, x[1].running_mean


def test_each_process_sends_its_half_to_its_counterpart_and_the_buffers_agree():
    (sent, first), (_, second), (_, other), _ = spawn(4, sent_by_each)
    assert sent[2:] == [4 * 10_300 // 2, 0]
    assert torch.equal(first, second) and not torch.equal(first, other)


@pytest.mark.parametrize("data", ["shared", "local"])
@pytest.mark.slow
def test_the_trainer_equals_the_doubled_batch_and_resumes(tmp_path, data):
    words = (*TOY, "nodes=2", "links=slow", "network.local_steps=2")
    words = [word.replace("toys.Net", "toys.Linear") for word in words]  # no batch statistics
    if data == "local":
        for node in range(2):
            lines = [f"{i * i % 7},{(i + node) % 5},{i % 2}" for i in range(30 + 10 * node)]
            (tmp_path / f"{node}.csv").write_text("\n".join(["a,b,label", *lines]))
        words = [word for word in words if "_target_" not in word]
        words += ["problem.model=mlp", "data=table", "data.path={node}.csv", "partition=local"]
    train(tmp_path, *words, "batch_size=8", "out=doubled").succeeded()
    teams = (*words, "procs=4", "procs_per_node=2", "out=teams")
    train(tmp_path, *teams, "steps=4").succeeded()
    output = train(tmp_path, *teams, "resume=auto").succeeded().output
    assert_same_run(tmp_path / "teams", tmp_path / "doubled", 1e-9)
    assert "Waiting for other processes took" in output
    counts = [json.loads((tmp_path / run / "run.json").read_text()) for run in ("teams", "doubled")]
    assert counts[0]["label_counts"] == counts[1]["label_counts"]
