"""What is drawn is read back from the figures' artists."""

import numpy as np
import pytest

from dminimax.errors import DminimaxError
from dminimax.reporting import curves, metrics, portraits, tables
from dminimax.reporting.drawing import draw_graph
from dminimax.reporting.finals import draw_final
from dminimax.reporting.grouping import compare
from dminimax.reporting.run_folder import find_runs, read_run


def rows(name, values, **more):
    return [{"step": step, name: value, **more} for step, value in enumerate(values, start=1)]


def drawn(axes):
    return [line.get_xydata().tolist() for line in axes.lines]


def test_a_band_is_the_mean_and_range_and_outlives_no_run():
    long = np.array([[0, 0, 0.0], [2, 4, 2.0], [4, 8, 4.0]])
    short = np.array([[0, 0, 2.0], [1, 4, 5.0], [2, 8, 6.0]])
    band = metrics.band([long, short])
    assert band.x.tolist() == [0, 3, 6, 8] and band.mean.tolist() == [1, 3, 4, 4]
    assert band.low.tolist() == [0, 1, 2, 4] and band.high.tolist() == [2, 5, 6, 4]


def test_long_curves_are_thinned_and_keep_their_ends():
    kept = metrics.thin(np.arange(10**6))
    assert len(kept) <= 2000 and kept[:3].tolist() == [0, 1, 2] and kept[-1] == 10**6 - 1


def test_gaps_are_skipped_but_text_is_refused(write_run):
    gappy = write_run(rows=rows("loss", [1, None, float("nan"), 10**400, 5]))
    assert metrics.curve(read_run(gappy), "step", "loss").tolist() == [[1, 1, 1], [5, 5, 5]]
    with pytest.raises(DminimaxError, match="loss at step 2 is not a number"):
        metrics.curve(read_run(write_run(rows=rows("loss", [1, "0,5"]))), "step", "loss")


def test_panels_share_colours_and_hold_their_own_runs(write_run):
    folders = [
        write_run(method, nodes=nodes, rows=[{"step": 1, "seconds": 7, "loss": nodes + offset}])
        for nodes in (100, 50)
        for method, offset in {"dtiada": 1, "dadast": 0}.items()
    ]
    figure = curves.draw_metric(compare(find_runs(folders)), "nodes", "loss", "seconds")
    left, right = figure.axes
    assert (left.get_title(), drawn(left)) == ("nodes=50", [[[7, 50]], [[7, 51]]])
    assert (right.get_title(), drawn(right)) == ("nodes=100", [[[7, 100]], [[7, 101]]])
    assert left.lines[0].get_color() == right.lines[0].get_color() != right.lines[1].get_color()
    assert [text.get_text() for text in figure.legends[0].texts] == ["dadast", "dtiada"]


@pytest.mark.parametrize("finished", [False, True])
def test_a_run_that_blew_up_does_not_flatten_the_others(write_run, finished):
    good = write_run(rows=rows("grad_phi_running_mean", [1, 1e-2, 1e-4]))
    wild = write_run("dgda", rows=rows("grad_phi_running_mean", [1, 1e9, 1e60]), finished=finished)
    (axes,) = curves.draw_running_mean(compare(find_runs([good, wild])), None).axes
    low, high = axes.get_ylim()
    assert (axes.get_xscale(), axes.get_yscale()) == ("log", "log") and low < 1e-4 < 1 < high < 10
    crosses = [line.get_xydata().tolist() for line in axes.lines if line.get_marker() == "x"]
    assert crosses == ([] if finished else [[[3, high]]])


def test_an_inconsistency_of_exactly_zero_stays_in_view(write_run):
    folders = [
        write_run(method, rows=rows("zeta_v_sq", values))
        for method, values in {"dadast": [0, 0], "dtiada": [1, 1e-3]}.items()
    ]
    (axes,) = curves.draw_metric(compare(find_runs(folders)), None, "zeta_v_sq", "step").axes
    assert axes.get_yscale() == "symlog" and axes.get_ylim()[0] < 0


def test_trajectories_and_stepsizes_plot_the_right_columns(write_run):
    folder = write_run(rows=rows("x_mean", [3, 4], y_mean=9, stepsize_x=0.1, stepsize_y=0.5))
    comparison = compare(find_runs([folder]))
    assert drawn(curves.draw_trajectories(comparison, None).axes[0])[0] == [[3, 9], [4, 9]]
    lines = curves.draw_stepsizes(comparison, None).axes[0].lines
    assert [(line.get_ydata()[0], line.get_linestyle()) for line in lines] == [
        (0.1, "-"),
        (0.5, "--"),
    ]


def test_finals_make_a_line_for_each_method_and_a_level_without_the_key(write_run):
    folders = [
        write_run(options={"lr_x": lr, "lr_y": lr}, seed=seed, rows=rows("auc", [value + seed]))
        for lr, value in {1e3: 4, 1e-3: 2}.items()
        for seed in (0, 1)
    ]
    folders += [write_run(options={"lr_x": 1e4, "lr_y": 1e4}, finished=False)]
    folders += [write_run("auto", rows=rows("auc", [3]))]
    comparison = compare(find_runs(folders), ["method.lr_x"])
    (axes,) = draw_final(comparison, None, "auc", "method.lr_x").axes
    sweep, cross, level = drawn(axes)
    np.testing.assert_equal(sweep, [[1e-3, 2.5], [1e3, 4.5], [1e4, np.nan]])
    assert cross == [[1e4, axes.get_ylim()[0]]] and level == [[0, 3], [1, 3]]
    assert axes.get_xscale() == "log"


def test_finals_against_names(write_run):
    folders = [write_run(graph=name, rows=rows("auc", [len(name)])) for name in ("ring", "dense")]
    (axes,) = draw_final(compare(find_runs(folders), ["graph"]), None, "auc", "graph").axes
    assert [label.get_text() for label in axes.get_xticklabels()] == ["dense", "ring"]
    assert drawn(axes) == [[[0, 5], [1, 4]]]


def test_the_table_averages_only_what_finished_and_says_so(write_run):
    folders = [write_run(rows=rows("auc", [value])) for value in (0.91, 0.93, 0.95)]
    folders += [write_run(rows=rows("auc", [0.1, 0.2]), finished=False)]
    names, (row,) = tables.final_table(compare(find_runs(folders)))
    assert "auc" in names and row.cells["auc"] == "0.93 ± 0.02 (3 of 4)"
    assert row.warning == "1 unfinished or diverged, at step 2"


@pytest.mark.parametrize(
    ("values", "text"),
    [([0.1] * 3, "0.1"), ([1234567.0], "1,234,567"), ([5e-26], "5.000e-26"), ([-1, 1], "0 ± 1.4")],
)
def test_numbers_are_rounded_to_what_is_known(values, text):
    assert tables.mean_and_spread(np.array(values, dtype=float)) == text


def test_labels_are_shares_with_a_column_for_each_node(write_run):
    folder = write_run(manifest={"label_counts": [[1, 3], [0, 1000], [0, 0]]})
    bars, shares, _ = portraits.draw_labels(read_run(folder)).axes
    assert [bar.get_height() for bar in bars.patches] == [4, 1000, 0]
    assert shares.images[0].get_array().tolist() == [[0.25, 0, 0], [0.75, 1, 0]]


def test_only_one_way_links_get_arrows():
    (axes,) = draw_graph(3, [[0, 1], [1, 0], [1, 2], [2, 0], [2, 2]], "graph").axes
    lines, arrows, nodes = axes.collections
    assert (len(lines.get_segments()), arrows.N, len(nodes.get_offsets())) == (1, 2, 3)
