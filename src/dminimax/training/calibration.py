"""From the scores of `auc` to probabilities, by Platt's logistic fit on the network's sums."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from dminimax.data.samples import spread
from dminimax.problems import AUC
from dminimax.training.scoring import Scorer

_MOST_SAMPLES = 1024  # of each side, on a node
_FEWEST_HELD_OUT = 20  # of each side
_BINS, _REACH = 128, 4.0  # deviations
_LEAST_SLOPE = 1e-3  # so that the probabilities rank the samples as the scores do


def calibrate(scorer: Scorer) -> tuple[float, float] | None:
    """A collective. The factor and the offset from a score to log-odds; None for other problems.

    A model fits its training samples better than others, so those for validation come first.
    """
    if not isinstance(problem := scorer.problem, AUC):
        return None
    total = scorer.group.sum
    for split in [s for s in ("validation", "train") if s in next(iter(scorer.by_node.values()))]:
        scores, sides, weights = _scores(scorer, problem, split)
        terms = torch.stack([1 - sides, sides, scores, scores.square()])
        negatives, positives, first, second = total(terms @ weights).tolist()
        if min(negatives, positives) >= _FEWEST_HELD_OUT:
            break
    mean = first / (negatives + positives)
    deviation = max(second / (negatives + positives) - mean**2, 0) ** 0.5 or 1.0
    slope, offset = _fit((scores - mean) / deviation, sides, weights, total)
    return slope / deviation, offset - slope * mean / deviation


def _scores(scorer: Scorer, problem: AUC, split: str) -> Tensor:
    """Rows of scores, of sides, and of how many samples each stands for."""
    columns, is_positive = (
        [torch.zeros(3, 0, dtype=torch.float64)],
        problem.is_positive.cpu().numpy(),
    )
    with scorer.testing():
        for samples in (splits[split] for splits in scorer.by_node.values()):
            for side in (0, 1):
                members = np.flatnonzero(is_positive[samples.labels] == side)
                chosen = samples.subset(members[spread(len(members), _MOST_SAMPLES)])
                for batch in scorer.feed.batches([chosen], scorer.test_batch_size):
                    scores = problem.predict(problem.unpack(batch)[0])[:, 0].cpu().double()
                    ones = torch.ones_like(scores)
                    columns += [
                        torch.stack([scores, side * ones, len(members) / len(chosen) * ones])
                    ]
    return torch.cat(columns, 1)


def _fit(
    scores: Tensor, sides: Tensor, weights: Tensor, total: Callable[[Tensor], Tensor]
) -> tuple[float, float]:
    """On a histogram, so that it takes one sum and not one for each of Newton's steps."""
    bins = ((scores / _REACH + 1) * _BINS / 2).nan_to_num().clamp(0, _BINS - 1).long()
    terms = torch.stack([1 - sides, sides, scores]) * weights
    negatives, positives, sums = total(terms.new_zeros(3, _BINS).index_add_(1, bins, terms))
    counts = negatives + positives
    # Platt's soft targets keep the fit finite where the scores part the sides entirely.
    wanted = positives * (1 - 1 / (positives.sum() + 2)) + negatives / (negatives.sum() + 2)
    inputs = torch.stack([sums / counts.clamp(min=1), torch.ones_like(sums)], 1)
    line = inputs.new_zeros(2)
    for _ in range(50):
        chances = (inputs @ line).sigmoid()
        curvature = inputs.T * (counts * chances * (1 - chances)) @ inputs + 1e-9 * torch.eye(2)
        line += torch.linalg.solve(curvature, (wanted - counts * chances) @ inputs)
    if line[0] > _LEAST_SLOPE:
        return float(line[0]), float(line[1])
    return _LEAST_SLOPE, float((wanted.sum() / counts.sum()).logit())
