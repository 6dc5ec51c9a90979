"""Two models on the same rows: which is better, and whether the difference may be noise."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from dminimax.data.samples import Samples
from dminimax.problem import Problem, in_eval_mode
from dminimax.problems import AUC, LanguageModel
from dminimax.training.feed import Feed

_LEAST_CHANCE = 1e-6


@dataclass(frozen=True)
class RowScores:
    """`values` has a row for each sample: its score, its loss, and its side or its weight."""

    metric: str
    values: np.ndarray
    site_starts: Sequence[int] = ()
    """Where each site after the first begins."""

    def placements(self) -> tuple[np.ndarray, np.ndarray]:
        """Within sites, or a model of each site's own would gain by its share of positives."""
        sites = np.split(self.values, self.site_starts)
        parts = [_placements(own[:, 0], own[:, 2] > 0) for own in sites]
        if not (parts := [(high, low) for high, low in parts if len(high) and len(low)]):
            return np.zeros(0), np.zeros(0)
        highs = np.concatenate([high for high, _ in parts])
        # A site counts by its positives, on both sides.
        lows = np.concatenate([low * len(high) / len(low) for high, low in parts])
        return highs, lows * len(lows) / len(highs)

    def total(self) -> float | None:
        scores, _, extra = self.values.T
        if self.metric == "auc":
            scores, extra = self.placements()[0], None
        if not len(scores):
            return None
        mean = float(np.average(scores, weights=extra))
        return float(np.exp(mean)) if self.metric == "perplexity" else mean


def row_scores(problem: Problem, feed: Feed, samples: Samples, size: int) -> RowScores:
    metric = "accuracy" if samples.targets is None else "mse"
    metric = "perplexity" if isinstance(problem, LanguageModel) else metric
    metric = "auc" if isinstance(problem, AUC) else metric
    parts = [torch.zeros(0, 3, dtype=torch.float64)]
    with in_eval_mode(problem), torch.no_grad():
        for start in range(0, len(samples), size):
            rows = np.arange(start, min(start + size, len(samples)))
            truth = (samples.labels if samples.targets is None else samples.targets)[rows].ravel()
            batch = feed.read(samples, rows)
            inputs = batch[0] if isinstance(batch, tuple | list) else batch
            columns = _columns(problem, inputs, torch.from_numpy(truth), metric)
            parts.append(torch.stack([each.to("cpu", torch.float64) for each in columns], 1))
    return RowScores(metric, torch.cat(parts).numpy())


def gain(ours: RowScores, theirs: RowScores) -> tuple[float, float] | None:
    """A 95% interval for how much better the first is, in the metric's own units."""
    from scipy.stats import t

    differences, sides = (ours.values - theirs.values)[:, 0], ours.values[:, 2]
    if ours.metric == "auc":  # DeLong's, with the smaller side's degrees of freedom
        samples = [a - b for a, b in zip(ours.placements(), theirs.placements(), strict=True)]
    elif ours.metric == "accuracy":  # Bonett and Price's: one more win, and one more loss
        samples = [np.append(differences, [1, -1])]
    else:
        samples = [-differences * sides / sides.mean()] if len(sides) else [sides]
    if (count := min(map(len, samples))) < 2:
        return None
    reach = t.ppf(0.975, count - 1) * sum(each.var(ddof=1) / len(each) for each in samples) ** 0.5
    bounds = samples[0].mean() + np.array([-reach, reach])
    if ours.metric == "perplexity":
        bounds = (ours.total() or 0) * np.expm1(bounds)
    return float(bounds[0]), float(bounds[1])


def has_lower_loss(ours: RowScores, theirs: RowScores) -> bool:
    """Beyond noise. The loss shows that on fewer rows than the accuracy would."""
    ones = np.ones(len(ours.values))
    losses = [RowScores("mse", np.c_[each.values[:, 1], ones, ones]) for each in (ours, theirs)]
    return (gain(*losses) or (0.0,))[0] > 0


def _columns(problem: Any, inputs: Any, truth: torch.Tensor, metric: str) -> tuple[Any, ...]:
    if metric == "perplexity":
        sums, tokens = problem.surprises(inputs)
        return sums / tokens.clamp(min=1), sums / tokens.clamp(min=1), tokens
    answers, ones = problem.answer(inputs).cpu().double(), torch.ones(len(truth))
    if metric == "mse":
        return (answers - truth).square(), (answers - truth).square(), ones
    truth = problem.is_positive.cpu()[truth].long() if metric == "auc" else truth
    losses = -answers[range(len(truth)), truth].clamp(min=_LEAST_CHANCE).log()
    if metric == "auc":
        return (answers[:, 1] / answers[:, 0]).log().nan_to_num(), losses, truth
    return answers.argmax(1) == truth, losses, ones


def _placements(scores: np.ndarray, is_positive: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each positive the share of negatives below it, and for each negative the reverse."""

    def below(own: np.ndarray, others: np.ndarray) -> np.ndarray:
        ranked = np.sort(others)
        return (
            (ranked.searchsorted(own) + ranked.searchsorted(own, "right")) / 2 / max(len(others), 1)
        )

    high, low = scores[is_positive], scores[~is_positive]
    return below(high, low), 1 - below(low, high)
