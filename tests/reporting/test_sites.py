import json

import pytest

from dminimax.errors import DminimaxError
from dminimax.reporting.closing import sweep_text
from dminimax.reporting.portraits import draw_timeline, states
from dminimax.reporting.run_folder import find_runs
from dminimax.reporting.sites import join_sites

ALL = [0, 1, 2]


@pytest.fixture
def write_site(write_run):
    def write(node, live_at, members, network="a"):
        rows = [{"step": step, "live_nodes": live} for step, live in live_at.items()]
        folder = write_run(rows=rows, manifest={"network": network}, node=node, nodes=3)
        keys = ("step", "live", "joins", "slow")  # only an older folder's rows have the last
        lines = [json.dumps(dict(zip(keys, row, strict=False))) + "\n" for row in members]
        (folder / "members.jsonl").write_text("".join(lines))
        return folder.parent

    return write


def test_a_site_that_ran_on_alone_counts_as_away(write_site):
    cut_off = [(0, ALL, True), (12, [0], False), (25, ALL, True), (30, [0, 1], False, [2])]
    write_site(0, {0: 3, 10: 3, 20: 1, 30: 3, 40: 3}, cut_off)
    others = [cut_off[0], (12, [1, 2], False), (25, ALL, False), cut_off[3]]
    (run,) = join_sites(find_runs([write_site(1, {0: 3, 10: 3, 20: 2, 30: 3, 40: 3}, others)]))
    assert [row["live_nodes"] for row in run.metrics] == [3, 3, 2, 3, 3]
    bounds, table = states(run)
    assert bounds.tolist() == [0, 12, 20, 25, 30, 40]
    assert table.tolist() == [[1, 0, 0, 1, 1], [1, 1, 1, 1, 1], [1, 1, 1, 1, 1]]


def test_runs_with_equal_settings_stay_apart(write_site):
    for node, network in [(0, "a"), (0, "a"), (1, "a"), (1, "b"), (1, "a")]:
        folder = write_site(node, {0: 2}, [], network)
    names = [[site.folder.name for site in run.sites] for run in join_sites(find_runs([folder]))]
    assert names == [["0", "2"], ["1", "4"], ["3"]]


def test_under_privacy_no_site_speaks_for_the_others(write_run):
    keys = {"privacy": {"epsilon": 3}, "partition": {"_target_": "dminimax.data.local"}, "nodes": 2}
    for node, accuracy in enumerate([0.5, 0.9]):
        rows = [{"step": 1, "test_accuracy": accuracy}]
        folder = write_run(rows=rows, manifest={"network": "a"}, node=node, **keys)
    lines = sweep_text(join_sites(find_runs([folder.parent]))).splitlines()[2:]
    assert [line.split() for line in lines] == [["site=0", "1", "0.5"], ["site=1", "1", "0.9"]]


def test_a_damaged_timeline_is_named(write_site):
    (run,) = join_sites(find_runs([write_site(0, {9: 1}, [(0, [7], True)])]))
    with pytest.raises(DminimaxError, match=r"members\.jsonl is damaged"):
        draw_timeline(run)
