"""With nobody lost, sites give the numbers of one process group."""

import pytest
import torch
from commands import TOY, dminimax, model, rows, train
from sites import SECRET, Sites
from wandb_files import read_offline_runs

SLOW_LINKS = ("links=slow", "method=dadast_adam", "steps=30", "log_every=5", "eval_every=15")
CASES = {
    "ring": ("method=dadast_gt",),
    "star": ("graph=star", "method=adamw", "ema=0.9", "best=true"),
    "directed": ("graph=one_peer", "method=extragradient", "network.wire=int8"),
    "overlap": ("network.overlap=true", "network.wire=bfloat16", "method=dadast_adam"),
    "slow links": SLOW_LINKS,
}


def assert_as_reference(sites, reference, without=()):
    kept = [{name: row[name] for name in row if name not in without} for row in rows(reference)]
    expected = [pytest.approx(row, rel=1e-9, abs=1e-9) for row in kept]
    for node in range(sites.count):
        own = rows(sites.out(node))
        assert {row.pop("live_nodes") for row in own} == {sites.count}
        assert own == expected
        torch.testing.assert_close(model(sites.out(node)), model(reference), rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("case", CASES)
def test_the_numbers_are_those_of_one_group(tmp_path, case):
    words = (*TOY, *CASES[case])
    train(tmp_path, *words, "out=group").succeeded()
    with Sites(tmp_path, 4, *words, env={"DMINIMAX_SECRET": SECRET * (case == "ring")}) as sites:
        sites.start_all().finish()
        assert_as_reference(sites, tmp_path / "group")
        for node in range(4):
            assert "lost" not in sites.log(node) and SECRET not in sites.log(node)
    assert not [p for p in tmp_path.rglob("*") if p.is_file() and SECRET.encode() in p.read_bytes()]


def test_sites_that_stopped_at_one_step_resume_as_if_they_had_not(tmp_path):
    words = (*TOY, *SLOW_LINKS, "method.gradient_tracking=true")
    train(tmp_path, *words, "out=group").succeeded()
    with Sites(tmp_path, 4, *words) as sites:
        sites.start_all("steps=15").finish()
        sites.start_all().finish()
        assert_as_reference(sites, tmp_path / "group")
        summary = sites.start(2).result().succeeded() and sites.finish(2)  # it needs nobody now
        assert summary[0]["live_nodes"] == 4
        assert_as_reference(sites, tmp_path / "group")
    assert "test_accuracy" in dminimax(tmp_path, "evaluate", "2").succeeded().output


def test_a_site_may_be_several_processes(tmp_path):
    words = [word.replace("toys.Net", "toys.Linear") for word in (*TOY, *SLOW_LINKS)]
    train(tmp_path, *words, "nodes=2", "batch_size=8", "out=group").succeeded()
    with Sites(tmp_path, 2, *words, "procs_per_node=2") as sites:
        sites.start_all().finish()
        assert_as_reference(sites, tmp_path / "group")


def test_a_site_of_several_processes_takes_a_state_of_several_dtypes(tmp_path):
    with Sites(tmp_path, 2, "problem=quadratic", "steps=5", "procs_per_node=2") as sites:
        first, second = sites.start_all().finish()
        assert first["step"] == 5 and first["grad_norm_sq"] == second["grad_norm_sq"]


def test_sites_with_their_own_files_agree_on_them_and_resume_without_one(tmp_path):
    for node, colour in enumerate(["red", "green", "blue"]):
        lines = [f"{i * i % 7 + node},{colour},{(i + node) % (2 + node)}" for i in range(40)]
        (tmp_path / f"{node}.csv").write_text("\n".join(["a,colour,label", *lines]))
    words = ("data=table", "partition=local", "problem.model=mlp", "dtype=float64", "steps=4")
    train(tmp_path, *words, "data.path={node}.csv", "nodes=3", "out=group").succeeded()
    with Sites(tmp_path, 3, *words) as sites:
        for node in range(3):
            sites.start(node, f"data.path={node}.csv")
        sites.finish()
        assert_as_reference(sites, tmp_path / "group", without=["zeta_v_sq", "zeta_u_sq"])
        for node in range(2):
            sites.start(node, f"data.path={node}.csv", "steps=8", "start_timeout=2")
        assert [(each["step"], each["live_nodes"]) for each in sites.finish(0, 1)] == [(8, 2)] * 2
        assert "ended with 2 of 3 nodes" in sites.log(0)


@pytest.mark.slow
def test_each_site_is_a_run_of_one_wandb_group(tmp_path):
    with Sites(tmp_path, 2, *TOY, "wandb.mode=offline") as sites:
        sites.start_all().finish()
    first, second = read_offline_runs(tmp_path)
    assert first.group == second.group != "" and first.id != second.id
    assert {first.config["node"], second.config["node"]} == {0, 1}
