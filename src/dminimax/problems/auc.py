"""AUC maximisation as a min-max problem (Ying, Wen and Lyu, NeurIPS 2016)."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from dminimax.errors import OptionError
from dminimax.problem import Problem
from dminimax.problems.models import Norm, build_model, suits_vmap
from dminimax.settings.options import (
    Natural,
    check,
)

# Bins are even in asinh(logit): 0.0006 wide near zero, and reaching to logits of ±74.
_BINS = 2**14
_REACH = 5.0


class AUC(Problem):
    """The square loss over (positive, negative) pairs, in a form that needs no pairs.

    With the score h = sigmoid(model(input)) and the network-wide share p of positives, a positive
    costs (1 − p)((h − a)² − 2(1 + α)h), a negative p((h − b)² + 2(1 + α)h), less p(1 − p)α².
    x is the model with the scalars a and b, and y is α. `positive` lists the positive classes:
    by default the upper half, which is class 1 of two.
    """

    is_positive: Tensor

    def __init__(
        self,
        *,
        shape: Sequence[int],
        class_counts: Sequence[int] | Tensor,
        model: str | None = None,
        width: int | None = None,
        norm: Norm | None = None,
        positive: int | Sequence[int] | None = None,
    ) -> None:
        super().__init__()
        counts = torch.as_tensor(class_counts, dtype=torch.float64)
        self.register_buffer("is_positive", _positive_mask(positive, len(counts)))
        self._share = float(counts[self.is_positive].sum() / counts.sum())
        if not 0 < self._share < 1:
            raise OptionError(
                "positive must leave training samples on both sides, but the classes "
                f"{self.is_positive.nonzero().flatten().tolist()} hold {self._share:.0%} of them"
            )
        self.x = build_model(model, shape, 1, width=width, norm=norm)
        self.x.a = nn.Parameter(torch.tensor(0.5))
        self.x.b = nn.Parameter(torch.tensor(0.5))
        self.y = nn.Parameter(torch.zeros(1))
        self.batchable = suits_vmap(model, norm)

    def loss(self, batch: Sequence[Tensor]) -> Tensor:
        inputs, labels, *_ = batch
        scores, p, alpha = self.x(inputs)[:, 0].sigmoid(), self._share, self.y[0]
        margins = 2 * (1 + alpha) * scores
        costs = torch.where(
            self.is_positive[labels],
            (1 - p) * ((scores - self.x.a).square() - margins),
            p * ((scores - self.x.b).square() + margins),
        )
        return costs.mean() - p * (1 - p) * alpha.square()

    def tally(self, batches: Iterable[Sequence[Tensor]]) -> dict[str, Tensor]:
        histograms = torch.zeros(2 * _BINS, dtype=torch.float64)
        for inputs, labels, *_ in batches:
            bins = _bin(self.x(inputs)[:, 0]) + _BINS * self.is_positive[labels]
            histograms += bins.cpu().bincount(minlength=2 * _BINS)
        return {"negatives": histograms[:_BINS], "positives": histograms[_BINS:]}

    def summarize(self, sums: Mapping[str, Tensor]) -> dict[str, float]:
        negatives, positives = sums["negatives"], sums["positives"]
        pairs = negatives.sum() * positives.sum()
        if not pairs:
            return {}
        outranked = negatives.cumsum(0) - negatives / 2  # a tie counts half
        return {"auc": float(positives @ outranked / pairs)}


def _bin(logits: Tensor) -> Tensor:
    position = (logits.nan_to_num().asinh() / _REACH + 1) / 2
    return (position * _BINS).clamp(0, _BINS - 1).long()


def _positive_mask(positive: int | Sequence[int] | None, classes: int) -> Tensor:
    if positive is None:
        positive = range(classes // 2, classes)
    labels = positive if isinstance(positive, list | tuple | range) else [positive]
    mask = torch.zeros(classes, dtype=torch.bool)
    for label in labels:
        check("positive", label, Annotated[Natural, Field(le=classes - 1)])
        mask[label] = True
    return mask
