"""A classifier under a fairness constraint, with the Lagrange multipliers as y."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from typing_extensions import Unpack

from dminimax.errors import DminimaxError
from dminimax.problems.building import ModelOptions
from dminimax.problems.supervised import (
    Positive,
    Supervised,
    numbered,
    positive_mask,
    shares_of,
    untested,
)
from dminimax.sets import NonNegative
from dminimax.settings import options


class Fair(Supervised):
    """The least cross-entropy under demographic parity (Agarwal et al., arXiv 1803.02453).

    A group's gap is its mean predicted probability of a `positive` class, less that of all
    samples. Every |gap| must be at most `slack`, so with multipliers y ≥ 0,

        f = loss + Σ_g y⁺_g (gap_g − slack) + y⁻_g (−gap_g − slack).

    A gap is a mean over samples, so the nodes' mean is f whichever groups each holds.
    """

    project_y = NonNegative()
    is_positive: Tensor
    inverse_shares: Tensor

    @options.checked
    def __init__(
        self,
        *,
        shape: Sequence[int],
        class_counts: Sequence[int] | Tensor,
        group_counts: Sequence[int] | Tensor,
        group_shares: Sequence[float] | None = None,
        class_names: Sequence[str] | None = None,
        bounded: bool = True,
        positive: Positive = None,
        slack: options.NonNegative = 0.02,
        **model: Unpack[ModelOptions],
    ) -> None:
        names = numbered(len(class_counts), class_names)
        shares = shares_of(group_counts, group_shares)
        is_positive = positive_mask(positive, names, shares_of(class_counts, None))
        super().__init__(shape, names, bounded, None, model)
        self.y = nn.Parameter(torch.zeros(2, len(shares)))
        self.register_buffer("is_positive", is_positive)
        self.register_buffer("inverse_shares", shares.reciprocal().nan_to_num(posinf=0).to(self.y))
        self._slack = slack

    def loss(self, batch: Any) -> Tensor:
        inputs, labels, groups = self.unpack(batch)
        logits = self.predict(inputs)
        net = (self.y[0] - self.y[1]) * (self.inverse_shares > 0)
        gaps = self._chances(logits) * ((net * self.inverse_shares)[groups] - net.sum())
        return (self.losses(logits, labels) + gaps).mean() - self._slack * self.y.sum()

    def unpack(self, batch: Any) -> tuple[Any, Tensor, Tensor]:
        if not ("group" in batch if isinstance(batch, Mapping) else len(batch) == 3):
            raise DminimaxError("fair needs groups to treat alike; name them with data.group")
        return super().unpack(batch)

    def tally(self, batches: Iterable[Any]) -> dict[str, Tensor]:
        sums = torch.zeros(4, self.y.shape[1], dtype=torch.float64)
        for batch in batches:
            inputs, labels, groups = self.unpack(batch)
            logits = self.predict(inputs)
            chances = self._chances(logits)
            values = torch.ones_like(chances), self.scores(logits, labels), chances, chances > 0.5
            sums.index_add_(1, groups.cpu(), torch.stack([each.to(sums) for each in values]))
        return dict(zip(("samples", "correct", "chances", "chosen"), sums, strict=True))

    def summarize(self, sums: Mapping[str, Tensor]) -> dict[str, float]:
        samples = sums["samples"]
        if not samples.any():
            return {}

        def largest_gap(totals: Tensor) -> float:
            return float((totals / samples - totals.sum() / samples.sum())[samples > 0].abs().max())

        return {
            "test_accuracy": float(sums["correct"].sum() / samples.sum()),
            "parity_gap": largest_gap(sums["chances"]),
            "decision_gap": largest_gap(sums["chosen"]),
        } | untested(samples, self.inverse_shares)

    def _chances(self, logits: Tensor) -> Tensor:
        return (logits.softmax(1) * self.is_positive).sum(1)
