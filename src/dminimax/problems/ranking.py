"""The AUC of scores that are spread over processes, from counts alone.

Samples that share a bin count as tied. So the bins in which both kinds meet are cut finer, round
after round, until the ties can no longer matter. That works at any scale of the scores.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

_TOLERANCE = 1e-5
_PARTS = 16
_MOST_CUT_BINS = 1024  # in a round
_MOST_ROUNDS = 64


def count_in_bins(
    negatives: Tensor, positives: Tensor, total: Callable[[Tensor], Tensor]
) -> Tensor:
    """This process's histograms, as two rows, over bins that `total` lets all agree on."""
    keys = [np.sort(_in_order(scores)) for scores in (negatives, positives)]
    edges = np.array([0, 2**63, 2**64 - 1], dtype=np.uint64)
    for _ in range(_MOST_ROUNDS):
        own = torch.from_numpy(np.stack([np.diff(each.searchsorted(edges)) for each in keys]))
        counts, widths = total(own.double()).numpy(), np.diff(edges)
        doubtful = counts.prod(0) * (widths > 1)
        if doubtful.sum() / 2 <= _TOLERANCE * counts.sum(1).prod():
            break
        worst = np.argsort(-doubtful, kind="stable")[: min(_MOST_CUT_BINS, (doubtful > 0).sum())]
        strides = np.maximum(widths[worst] // np.uint64(_PARTS), np.uint64(1))
        offsets = strides[:, None] * np.arange(1, _PARTS, dtype=np.uint64)
        edges = np.union1d(edges, edges[worst, None] + np.minimum(offsets, widths[worst, None]))
    return own.double()


def in_fixed_bins(scores: Tensor) -> Tensor:
    """By the sign, the exponent and nine more bits, so a bin is a 500th of its scores' size."""
    return torch.from_numpy(
        np.bincount((_in_order(scores) >> np.uint64(43)).astype(np.int64), minlength=2**21)
    ).double()


def area_under_curve(negatives: Tensor, positives: Tensor) -> float:
    """From two histograms."""
    outranked = negatives.cumsum(0) - negatives / 2  # a tie counts half
    return float(positives @ outranked / (negatives.sum() * positives.sum()))


def _in_order(scores: Tensor) -> np.ndarray:
    """Unsigned integers that sort as the scores do. Adding zero makes -0.0 the same as 0.0."""
    bits = (scores.double().nan_to_num().cpu() + 0.0).numpy().view(np.uint64)
    sign = np.uint64(2**63)
    return np.where(bits >= sign, ~bits, bits | sign)
