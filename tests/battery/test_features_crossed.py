"""Every pair of features occurs in some run, and each run must end at its oracle's solution.

To add a feature, add an axis or a value to AXES, and its words or its events to `play`.
"""

import itertools
import json
import random
import signal

import numpy as np
import pandas as pd
import pytest
import torch
from battery import oracles
from commands import FIXTURES, model, train
from scipy.special import logit
from sites import KeyedSites, Sites
from sklearn.metrics import roc_auc_score

import dminimax as dm
from dminimax.problems.quadratic import _draw_quadratic

PROBLEMS = {
    "quadratic": "braked.Quadratic",
    "robust": f"braked.Robust problem.eta={oracles.ETA} problem.attack_steps=0",
    "auc": "braked.AUC",
    "fair": f"braked.Fair problem.slack={oracles.SLACK}",
    "equal_opportunity": f"braked.Fair problem.slack={oracles.SLACK} "
    "problem.constraint=equal_opportunity",
    "group_dro": "braked.GroupDRO",
    "worst_site": f"braked.GroupDRO problem.groups=nodes problem.eta={oracles.SITES_ETA}",
}
KINDS = {"equal_opportunity": "fair", "worst_site": "group_dro"}
# One of each family of rule, estimator and order, with lr_x and lr_y by problem. Adam's momentum
# would make the games rotate.
METHODS = {
    "dadast": {"quadratic": (1, 1), "auc": (4.5, 1), "others": (4, 4)},
    "dadast_adam_gt method.betas=[0,0.99] lr_schedule=linear": {
        "group_dro": (0.02, 0.08),
        "auc": (0.05, 0.05),
        "others": (0.03, 0.02),
    },
    "adamw method.betas=[0,0.999] method.weight_decay=0 lr_schedule=linear": {
        "auc": (0.2, 0.1),
        "quadratic": (0.03, 0.03),
        "others": (0.1, 0.3),
    },
    "extragradient": {"quadratic": (0.2, 0.2), "auc": (1.5, 1.5), "others": (0.7, 0.7)},
    "dm_hsgd": {"quadratic": (0.1, 0.1), "auc": (2, 2), "others": (0.5, 0.5)},
    "auto lr_schedule=linear": {},
}
AXES = {
    "problem": list(PROBLEMS),
    "method": list(METHODS),
    "group": ["process group", "peers", "a death", "a death and a return", "a change of keys"],
    "resume": ["unbroken", "resumed"],
    "weighting": ["equal", "samples"],
    "recipe": ["", "ema=0.8 best=min:grad_norm_sq", "network.wire=int8", "links=slow"],
    "data": ["tensors", "tables"],
    "afterwards": ["", "alone=true"],
}
SOURCES = {
    "tensors": "data._target_=braked.samples +data.path={node}.pt",
    "tables": "data=table data.path={node}.csv data.test_path={node}.csv",
}
STEPS = 700


def pairs_in(case):
    return set(itertools.combinations(case.items(), 2))


def is_allowed(case):
    """Without what is refused, and what has no solution that the oracles know."""
    if case["problem"] == "quadratic":
        return case["data"] == "tensors" and not case["afterwards"]
    if case["problem"] == "robust":  # its perturbation would be in the scaled columns' units
        return case["data"] == "tensors"
    return case["problem"] != "worst_site" or case["weighting"] == "equal"


def pairwise_cases():
    everything = [dict(zip(AXES, each, strict=True)) for each in itertools.product(*AXES.values())]
    random.Random(0).shuffle(everything)
    candidates = [(case, pairs_in(case)) for case in filter(is_allowed, everything)]
    missing = set().union(*(pairs for _, pairs in candidates))
    while missing:
        case, pairs = max(candidates, key=lambda each: len(each[1] & missing))
        missing -= pairs
        yield case


CASES = list(pairwise_cases())
QUICK = next(case for case in CASES if (case["group"], case["problem"]) == ("a death", "fair"))


def words_of(case):
    kind, stepsizes = KINDS.get(case["problem"], case["problem"]), METHODS[case["method"]]
    words = f"""problem={kind} problem._target_={PROBLEMS[case["problem"]]} method={case["method"]}
        {case["recipe"]} {case["afterwards"]} weighting={case["weighting"]} dtype=float64
        steps={STEPS} log_every=5 eval_every=10 checkpoint_every=20"""
    if stepsizes:
        words += " method.lr_x={} method.lr_y={}".format(*stepsizes.get(kind, stepsizes["others"]))
    elif kind == "group_dro":  # most of y's gradient points out of the simplex, which slows it
        words += f" steps={4 * STEPS}"
    if kind != "quadratic":  # a batch is whole epochs, so no gradient is noisy
        words += " partition=local problem.model=linear batch_size=60 "
        words += SOURCES[case["data"]]
    if case["data"] == "tables":
        words += " data.ignore=group" if case["problem"] == "worst_site" else " data.group=group"
    return words.split()


def play(case, folder):
    """Returns the run's folder, and the nodes that are there at its end."""
    words, resumes = words_of(case), case["resume"] == "resumed"
    calm = ["log_every=100", "eval_every=100", "checkpoint_every=0"]
    if case["group"] == "process group":
        words += ["nodes=3", "out=run", "resume=auto", *calm]
        if resumes:
            train(folder, *words, "procs=3", "steps=30").succeeded()
        train(folder, *words, "procs=2").succeeded()
        return folder / "run", [0, 1, 2]
    live = [1, 2] if case["group"] == "a death" else [0, 1, 2]
    if "keys" in case["group"]:
        return play_with_keys(case, folder, [*words, *calm * (not resumes)])
    with Sites(folder, 3, *words, *calm * (not resumes), "start_timeout=100") as sites:
        (folder / "brake").touch()
        sites.start_all().wait_for_live(0, [0, 1, 2])
        if "death" in case["group"]:
            sites.wait_for_step(0, 25 * resumes)
            sites.signal(0)
            sites.wait_for_live(1, [1, 2])
        if "return" in case["group"]:
            sites.start(0)
            sites.wait_for_live(1, live)
        if resumes:
            sites.wait_for_step(1, sites.latest(1)["step"] + 10)
            for node in live:
                sites.signal(node, signal.SIGTERM)
            assert {sites.commands[node].result().code for node in live} == {128 + signal.SIGTERM}
        (folder / "brake").unlink()
        for node in live * resumes:
            sites.start(node, *calm, *["start_timeout=5"] * (len(live) < 3))
        assert [each["live_nodes"] for each in sites.finish(*live)] == [len(live)] * len(live)
        return sites.out(1), live


def play_with_keys(case, folder, words):
    """Nodes 0 and 2 open no port. Node 2 is added where the problem has a share for it, and node 0
    is then expelled."""
    first = [0, 1, 2] if case["problem"] == "quadratic" else [0, 1]
    if case["problem"] == "auc" and METHODS[case["method"]]:
        # The founders' solution lies where the sigmoid is flat, and the way back is long.
        lr_x = 4 * METHODS[case["method"]]["auc"][0]
        words = [*words, f"method.lr_x={lr_x}", "warmup=1200", f"steps={4 * STEPS}"]
    with KeyedSites(folder, 3, *words, closed=[0, 2], listed=first) as sites:
        (folder / "brake").touch()
        for node in first:
            sites.start(node)
        sites.wait_for_live(1, first)
        if 2 not in first:
            sites.relist([2, 1, 0])
            sites.start(2)
            sites.wait_for_live(1, [0, 1, 2])
        sites.relist([2, 1], at=[1, 2])
        assert "expelled" in sites.commands[0].result().error()
        if case["resume"] == "resumed":
            for node in (1, 2):
                sites.signal(node, signal.SIGTERM)
            assert {sites.commands[node].result().code for node in (1, 2)} == {128 + signal.SIGTERM}
            for node in (1, 2):
                sites.start(node, "log_every=100", "eval_every=100", "checkpoint_every=0")
        (folder / "brake").unlink()
        sites.finish(1, 2)
        return sites.out(2), [1, 2]


def solution(case, nodes):
    if case["problem"] != "quadratic":
        return oracles.solve(case["problem"], nodes, case["weighting"])
    game = _draw_quadratic(3, 0, 10, 5, 1.0, 1.0)
    return torch.linalg.solve(game.hessians[nodes].sum(0), -game.slopes[nodes].sum(0)).numpy()


def reached(case, run, name="model.pt"):
    values = model(run, name)
    if case["problem"] == "quadratic":
        return torch.cat([*values.values()]).numpy()
    weight, bias = (next(v for k, v in values.items() if k.endswith(n)) for n in ("weight", "bias"))
    rows = torch.column_stack([weight, bias])
    margin = (rows[0] if len(rows) == 1 else rows[1] - rows[0]).numpy()
    if case["data"] == "tensors":
        return margin
    table = json.loads((run / "run.json").read_text())["standardisation"]
    slopes = margin[:2] / table["scale"]
    margin = np.append(slopes, margin[2] - slopes @ table["mean"])
    if case["problem"] != "auc":  # whose probabilities are calibrated
        rows = pd.DataFrame({"b": [0, 1, 0], "a": [1, 0, 0]})
        chances = dm.predict(
            run, rows, model="best" if name == "best.pt" else "last"
        ).probability_1.to_numpy()
        assert logit(chances) == pytest.approx(np.append(slopes, 0) + margin[2], abs=1e-4)
    return margin


@pytest.mark.parametrize(
    "case",
    [pytest.param(case, marks=[] if case is QUICK else pytest.mark.slow) for case in CASES],
    ids=lambda case: "-".join(value.split("=")[0] for value in case.values() if value),
)
def test_a_run_ends_at_the_solution_of_its_live_nodes(tmp_path, monkeypatch, case):
    monkeypatch.syspath_prepend(FIXTURES)
    for node in range(3):
        torch.save([*map(torch.from_numpy, oracles.shard(node))], tmp_path / f"{node}.pt")
        inputs, labels, groups = oracles.shard(node)
        frame = pd.DataFrame(inputs, columns=["a", "b"]).assign(label=labels, group=groups)
        frame.to_csv(tmp_path / f"{node}.csv", index=False)
    run, live = play(case, tmp_path)
    right, other = solution(case, live), solution(case, [0, 1, 2] if len(live) < 3 else [1, 2])
    error, apart = np.linalg.norm(reached(case, run) - right), np.linalg.norm(other - right)
    assert error < apart / 10, "it must be far nearer to this solution than to the other nodes'"
    if case["afterwards"]:
        (table,) = (run / "sites").glob("table-*.json")
        row = json.loads(table.read_text())["sites"][0]
        kept = "best.pt" if "best" in case["recipe"] else "model.pt"
        inputs, labels, _ = oracles.shard(row["node"])
        margins = np.c_[inputs, np.ones(len(inputs))] @ reached(case, run, kept)
        own = np.mean((margins > 0) == labels)
        own = roc_auc_score(labels, margins) if case["problem"] == "auc" else own
        assert row["together"] == pytest.approx(own, abs=1e-3) and "alone" in row
