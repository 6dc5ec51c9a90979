"""A classifier under a fairness constraint, with the Lagrange multipliers as y."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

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
)
from dminimax.problems.worst_group import untested
from dminimax.sets import NonNegative
from dminimax.settings import options

Constraint = Literal["demographic_parity", "equalized_odds", "equal_opportunity"]
# The rates that each one evens out, by whether they count the negative and the positive samples.
_RATES = {
    "demographic_parity": [[1.0, 1.0]],
    "equalized_odds": [[1.0, 0.0], [0.0, 1.0]],
    "equal_opportunity": [[0.0, 1.0]],
}
_LEEWAY = 0.01  # beyond the slack, around which the iterates circle


class MissedConstraint(UserWarning):
    pass


class Fair(Supervised):
    """The least cross-entropy with which the groups' rates differ by at most `slack`.

    A rate is the share of a group's samples, or of its negative or positive ones, for which the
    model decides on a `positive` class. Its gap is its distance from the groups' mean rate, and

        f = loss + Σ y⁺ · (gap − slack/2) + y⁻ · (−gap − slack/2), with y ≥ 0.

    y sees the decisions themselves, and x a smooth stand-in (Cotter et al., arXiv 1809.04198).
    A gap is a mean over samples, so the nodes' mean is f whichever groups each holds.

    Attributes:
        most_gap: the largest with which a model counts as keeping the constraint.
    """

    project_y = NonNegative()
    is_positive: Tensor
    inverse_shares: Tensor
    weights: Tensor

    @options.checked
    def __init__(
        self,
        *,
        shape: Sequence[int],
        class_counts: Sequence[int] | Tensor,
        group_counts: Sequence[int] | Tensor,
        group_shares: Sequence[float] | None = None,
        cell_shares: Sequence[Sequence[float]] | None = None,
        class_names: Sequence[str] | None = None,
        bounded: bool = True,
        positive: Positive = None,
        constraint: Constraint = "demographic_parity",
        slack: options.NonNegative = 0.02,
        **model: Unpack[ModelOptions],
    ) -> None:
        names = numbered(len(class_counts), class_names)
        shares = shares_of(group_counts, group_shares)
        is_positive = positive_mask(positive, names, shares_of(class_counts, None))
        super().__init__(shape, names, bounded, None, model)
        counted = torch.tensor(_RATES[constraint], dtype=torch.float64)
        if cell_shares is not None:
            sides = torch.stack([~is_positive, is_positive]).double()
            sizes = counted @ sides @ torch.tensor(cell_shares, dtype=torch.float64).T
        elif constraint == "demographic_parity":
            sizes = shares[None]
        else:
            raise DminimaxError(
                f"{constraint} needs groups to treat alike; name them with data.group"
            )
        self.y = nn.Parameter(torch.zeros(2 * len(counted), len(shares)))
        self.register_buffer("is_positive", is_positive)
        self.register_buffer("inverse_shares", shares.reciprocal().nan_to_num(posinf=0).to(self.y))
        # By rate, group and side: what a sample's decision adds to that group's rate.
        weights = sizes.reciprocal().nan_to_num(posinf=0)[:, :, None] * counted[:, None]
        self.register_buffer("weights", weights.to(self.y), persistent=False)
        self.constraint, self._slack, self.most_gap = constraint, slack, slack + _LEEWAY

    def loss(self, batch: Any) -> Tensor:
        inputs, labels, groups = self.unpack(batch)
        logits = self.predict(inputs)
        above, below = self.y.chunk(2)
        exists = (self.weights > 0).any(2)
        net = (above - below) * exists
        net = net - net.sum(1, keepdim=True) / exists.sum(1, keepdim=True).clamp(min=1)
        prices = (net[:, :, None] * self.weights).sum(0).flatten()
        smooth = self._chances(logits)
        decisions = self.is_positive[logits.argmax(1)] + (smooth - smooth.detach())
        gaps = decisions * prices[2 * groups + self.is_positive[labels]]
        return (self.losses(logits, labels) + gaps).mean() - self._slack / 2 * self.y.sum()

    def unpack(self, batch: Any) -> tuple[Any, Tensor, Tensor]:
        if not ("group" in batch if isinstance(batch, Mapping) else len(batch) == 3):
            raise DminimaxError("fair needs groups to treat alike; name them with data.group")
        return super().unpack(batch)

    def tally(self, batches: Iterable[Any]) -> dict[str, Tensor]:
        """By group and side."""
        sums = torch.zeros(4, 2 * self.y.shape[1], dtype=torch.float64)
        for batch in batches:
            inputs, labels, groups = self.unpack(batch)
            logits = self.predict(inputs)
            chances, chosen = self._chances(logits), self.is_positive[logits.argmax(1)]
            values = torch.ones_like(chances), self.scores(logits, labels), chances, chosen
            cells = (2 * groups + self.is_positive[labels]).cpu()
            sums.index_add_(1, cells, torch.stack([each.to(sums) for each in values]))
        return dict(
            zip(("samples", "correct", "chances", "chosen"), sums.view(4, -1, 2), strict=True)
        )

    def summarize(self, sums: Mapping[str, Tensor]) -> dict[str, float]:
        samples = sums["samples"].cpu()
        if not samples.any():
            return {}

        def rates(name: str, sides: list[float]) -> Tensor:
            totals, sizes = (
                each @ samples.new_tensor(sides) for each in (sums[name].cpu(), samples)
            )
            return (totals / sizes)[sizes > 0]

        def largest_gap(name: str) -> float:
            return float((rates(name, [1, 1]) - sums[name].sum().cpu() / samples.sum()).abs().max())

        metrics = {"test_accuracy": float(sums["correct"].sum().cpu() / samples.sum())}
        for constraint, counted in _RATES.items():
            if all(len(rates("chosen", sides)) for sides in counted):
                spans = (rates("chosen", sides).aminmax() for sides in counted)
                metrics[f"{constraint}_difference"] = max(float(high - low) for low, high in spans)
        tested = (samples[None] * (self.weights.cpu() > 0)).sum(2) + (self.weights.cpu() == 0).all(
            2
        )
        gaps = {"parity_gap": largest_gap("chances"), "decision_gap": largest_gap("chosen")}
        return metrics | gaps | untested(tested.amin(0), self.inverse_shares)

    def warn_if_missed(self, gap: float) -> None:
        """`gap` is that of the run's model on the training rows."""
        if gap > self.most_gap:
            share = 1 / float(self.weights.max())
            warnings.warn(
                f"the model misses its constraint: its gap on the training rows is {gap:.3f}, and "
                f"slack is {self._slack:g}. The smallest rate rests on {share:.1%} of the rows. "
                "Merge small groups with data.groups, or raise problem.slack, steps or batch_size",
                MissedConstraint,
                stacklevel=1,
            )

    def _chances(self, logits: Tensor) -> Tensor:
        return (logits.softmax(1) * self.is_positive).sum(1)
