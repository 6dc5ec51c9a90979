"""What each metric is called, and its numbers over a group's seeds."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from dminimax.errors import DminimaxError
from dminimax.reporting.grouping import is_number
from dminimax.reporting.run_folder import RunFolder

DIFFERENCES = {
    "demographic_parity_difference": "Gap in the groups' rates of positive decisions",
    "equalized_odds_difference": "Gap in the groups' true or false positive rates",
    "equal_opportunity_difference": "Gap in the groups' true positive rates",
}
RESULTS = {
    "test_accuracy": "Test accuracy",
    "robust_accuracy": "Accuracy under attack",
    "worst_group_accuracy": "Worst group's accuracy",
    "auc": "AUC",
    "test_mse": "Test mean squared error",
    "robust_mse": "Mean squared error under attack",
    "worst_group_mse": "Worst group's mean squared error",
    "test_perplexity": "Test perplexity",
    "worst_group_perplexity": "Worst site's perplexity",
    **DIFFERENCES,
    "training_gap": "That gap on the training rows, which slack bounds",
    "untested_groups": "Groups with no test rows",
    "epsilon": "Privacy spent, ε",
    "parity_gap": "Largest parity gap, in probability",
    "decision_gap": "Largest parity gap, in decisions",
    "fid": "FID",
    "inception_score": "Inception score",
    "classifier_frechet_distance": "Fréchet distance, by a classifier",
    "classifier_score": "Score, by a classifier",
    "grad_norm_sq": "Stationarity ‖∇f‖²",
    "grad_x_norm_sq": "Gradient in x, ‖∇ₓf‖²",
    "grad_phi_norm_sq": "Primal gradient ‖∇Φ‖²",
    "loss": "Loss",
}
INCONSISTENCY = {
    "zeta_v_sq": "Stepsize inconsistency ζ² of x",
    "zeta_u_sq": "Stepsize inconsistency ζ² of y",
}
NETWORK = {
    "consensus_x": "Consensus error in x",
    "consensus_y": "Consensus error in y",
    "skipped_gradients": "Skipped gradients",
    "live_nodes": "Live nodes",
}
TITLES = {
    **RESULTS,
    "grad_phi_running_mean": "Running mean of ‖∇Φ‖²",
    **INCONSISTENCY,
    **NETWORK,
    "stepsize_x": "Stepsize of x",
    "stepsize_y": "Stepsize of y",
    "x_mean": "x, mean over nodes",
    "y_mean": "y, mean over nodes",
    "step": "Steps",
    "gradient_calls": "Gradient calls per node",
    "bytes_sent": "Bytes sent per node",
    "seconds": "Seconds",
}
AXES = {
    "steps": "step",
    "gradient_calls": "gradient_calls",
    "bytes": "bytes_sent",
    "time": "seconds",
}

_MOST_METRICS = 200
_MOST_POINTS = 2000
_LARGEST = 1e100  # beyond this a run has diverged, and sums of squares and axes overflow


class Band(NamedTuple):
    """The mean and the range of some runs' curves."""

    x: np.ndarray
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray


def title(metric: str) -> str:
    return TITLES.get(metric, metric)


def is_result(metric: str) -> bool:
    """The user's own metrics count, and the network's diagnostics do not."""
    return metric in RESULTS or metric not in TITLES


def number(value: Any) -> float:
    """NaN for whatever cannot be drawn."""
    return float(value) if is_number(value) and abs(value) <= _LARGEST else np.nan


def metric_names(rows: Iterable[Mapping[str, Any]]) -> list[str]:
    """The names that hold a number somewhere: ours in their usual order, then the user's."""
    found = {name for row in rows for name, value in row.items() if is_number(value)}
    if len(found) > _MOST_METRICS:
        raise DminimaxError(f"the runs hold {len(found)} metrics; the limit is {_MOST_METRICS}")
    return [name for name in TITLES if name in found] + sorted(found - TITLES.keys())


def curve(run: RunFolder, x: str, y: str) -> np.ndarray:
    """Rows of (step, x, y), wherever the run logged both as numbers."""
    rows = {row["step"]: row for row in run.metrics if row.get(y) is not None}
    for (step, row), name in itertools.product(rows.items(), (x, y)):
        if row.get(name) is not None and not is_number(row[name]):
            raise DminimaxError(
                f"{run.folder / 'metrics.jsonl'} is damaged: {name} at step {step} is not a number"
            )
    points = [[number(rows[step].get(name)) for name in ("step", x, y)] for step in sorted(rows)]
    table = np.array(points).reshape(-1, 3)
    return table[~np.isnan(table).any(axis=1)]


def band(curves: Sequence[np.ndarray]) -> Band:
    """Align curves by step. Each counts between its own first and last step, and no further."""
    steps = thin(np.unique(np.concatenate([points[:, 0] for points in curves])))
    x, y = (
        np.array([np.interp(steps, c[:, 0], c[:, column], np.nan, np.nan) for c in curves])
        for column in (1, 2)
    )
    return Band(np.nanmean(x, 0), np.nanmean(y, 0), np.nanmin(y, 0), np.nanmax(y, 0))


def thin(rows: Any) -> np.ndarray:
    """Evenly spaced rows, plus early ones for the sake of logarithmic axes."""
    count, half = len(rows), _MOST_POINTS // 2
    if count <= _MOST_POINTS:
        return np.asarray(rows)
    places = np.concatenate([np.linspace(1, count, half), np.geomspace(1, count, half)])
    return np.asarray(rows)[np.unique(places.round().astype(int)) - 1]


def final_values(runs: Iterable[RunFolder], metric: str) -> np.ndarray:
    """The metric's last value in each run that finished and has one."""
    values = np.array([number(run.summary.get(metric)) for run in runs if run.summary])
    return values[~np.isnan(values)]
