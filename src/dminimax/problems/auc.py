"""AUC maximisation as a min-max problem (Ying, Wen and Lyu, NeurIPS 2016)."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from typing_extensions import Unpack

from dminimax.errors import DminimaxError
from dminimax.problems.building import ModelOptions
from dminimax.problems.ranking import area_under_curve, count_in_bins, in_fixed_bins
from dminimax.problems.supervised import (
    Inputs,
    Positive,
    Supervised,
    numbered,
    positive_mask,
    shares_of,
)

_FLAT, _PULL = 10.0, 0.1  # where the sigmoid is flat, and the slope that brings a wrong logit back


class AUC(Supervised):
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
        class_shares: Sequence[float] | None = None,
        class_names: Sequence[str] | None = None,
        bounded: bool = True,
        positive: Positive = None,
        **model: Unpack[ModelOptions],
    ) -> None:
        shares = shares_of(class_counts, class_shares)
        is_positive = positive_mask(positive, numbered(len(shares), class_names), shares)
        super().__init__(shape, ["score"], bounded, None, model)
        self.output = known.output if (known := model.get("data_encoding")) else None
        self.register_buffer("is_positive", is_positive)
        self._share = float(shares[is_positive].sum())
        self.x.a = nn.Parameter(torch.tensor(0.5))
        self.x.b = nn.Parameter(torch.tensor(0.5))
        self.y = nn.Parameter(torch.zeros(1))

    def loss(self, batch: Any) -> Tensor:
        inputs, labels, _ = self.unpack(batch)
        logits = self.predict(inputs)[:, 0]
        scores, p, alpha = logits.sigmoid(), self._share, self.y[0]
        margins = 2 * (1 + alpha) * scores
        costs = torch.where(
            self.is_positive[labels],
            (1 - p) * ((scores - self.x.a).square() - margins),
            p * ((scores - self.x.b).square() + margins),
        )
        # Without this, one long step could leave every score where the sigmoid has no slope.
        wrongness = torch.where(self.is_positive[labels], -logits, logits)
        costs = costs + _PULL * p * (1 - p) * (wrongness - _FLAT).relu()
        return costs.mean() - p * (1 - p) * alpha.square()

    def answer(self, inputs: Inputs) -> Tensor:
        """The chances of the negative side, and of the positive."""
        if self.output is None:
            raise DminimaxError(
                "this model's scores have yet to be calibrated. Repeat its problem and data words "
                "with init_from=ITS_RUN steps=0 and no privacy.epsilon, and use that run. No "
                "noise hides that run's calibration, so keep it at home"
            )
        odds = super().answer(inputs)
        return torch.stack([-odds, odds], 1).float().sigmoid()

    def tally(
        self, batches: Iterable[Any], total: Callable[[Tensor], Tensor] | None = None
    ) -> dict[str, Tensor]:
        """Histograms. Without `total` their bins are fixed, so that tallies can be added up."""
        sides = [[self.y.new_empty(0)], [self.y.new_empty(0)]]
        for batch in batches:
            inputs, labels, _ = self.unpack(batch)
            logits, is_positive = self.predict(inputs)[:, 0], self.is_positive[labels]
            sides[0].append(logits[~is_positive])
            sides[1].append(logits[is_positive])
        low, high = (torch.cat(side).detach() for side in sides)
        negatives, positives = count_in_bins(low, high, total or torch.clone)
        if total is not None:
            return {"negatives": negatives, "positives": positives}
        alone = torch.tensor([1, area_under_curve(negatives, positives)], dtype=torch.float64)
        return {"negatives": in_fixed_bins(low), "positives": in_fixed_bins(high), "alone": alone}

    def summarize(self, sums: Mapping[str, Tensor]) -> dict[str, float]:
        negatives, positives = sums["negatives"], sums["positives"]
        if not (negatives.any() and positives.any()):
            return {}
        tallies, exact = sums["alone"].tolist() if "alone" in sums else (0, 0.0)
        return {"auc": exact if tallies == 1 else area_under_curve(negatives, positives)}
