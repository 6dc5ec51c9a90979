import random

import pytest

from dminimax.errors import DminimaxError
from dminimax.reporting.grouping import compare
from dminimax.reporting.run_folder import RunFolder, find_runs


def sizes(folders, asked=()):
    comparison = compare(find_runs(folders), asked)
    return [(comparison.label(group), len(group.runs)) for group in comparison.groups]


def test_seeds_and_bookkeeping_share_a_group_and_defaults_stay_out_of_labels(write_run):
    folders = [
        write_run(method, options=options, graph=graph, seed=seed, procs=seed + 1)
        for method, options in {"auto": {}, "dadast": {"lr_x": 3}, "dgda": {"lr_x": 0.1}}.items()
        for graph in ("ring", "dense")
        for seed in (0, 1)
    ]
    methods, graphs = ("dadast", "auto", "dgda"), ("dense", "ring")
    assert sizes(folders) == [(f"{method}, {graph}", 2) for method in methods for graph in graphs]


def test_an_option_shows_only_where_it_exists(write_run):
    folders = [write_run("dtiada", options={"couple": couple}) for couple in (True, False)]
    labels = [label for label, _ in sizes([*folders, write_run()])]
    assert labels == ["dadast", "dtiada, couple=false", "dtiada, couple=true"]


def test_the_swept_key_names_a_group_and_numbers_sort_as_numbers(write_run):
    folders = [
        write_run(options={"lr_x": lr, "lr_y": lr}, manifest={"overrides": [f"method.lr_y={lr}"]})
        for lr in (10, 2, 2.0)
    ]
    assert sizes(folders) == [("lr_y=2", 2), ("lr_y=10", 1)]
    assert sizes(folders, ["method.lr_x"]) == [("lr_x=2", 2), ("lr_x=10", 1)]


def test_bookkeeping_counts_when_asked_for_and_a_typo_gets_a_hint(write_run):
    folders = [write_run(procs=procs) for procs in (1, 4)]
    assert sizes(folders) == [("dadast", 2)]
    assert sizes(folders, ["procs"]) == [("procs=1", 1), ("procs=4", 1)]
    with pytest.raises(DminimaxError, match="did you mean graph"):
        sizes(folders, ["grpah"])


@pytest.mark.parametrize("seed", range(20))
def test_different_settings_never_share_a_label(tmp_path, seed):
    draw = random.Random(seed).choice
    configs = [
        {
            "method": {"_target_": draw(["a", "b"]), "path": draw([0, 1, True, None, [1]])},
            "data": {"path": draw([0, 1])},
            "nodes": draw([2, 4]),
        }
        for _ in range(8)
    ]
    comparison = compare([RunFolder(tmp_path, {}, config, [], None) for config in configs])
    labels = {comparison.label(group) for group in comparison.groups}
    assert len(labels) == len(comparison.groups) == len(set(map(repr, configs)))
