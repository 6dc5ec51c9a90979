"""Worst-group loss (Sagawa et al., arXiv 1911.08731)."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from typing_extensions import Unpack

from dminimax.errors import DminimaxError
from dminimax.problems.building import ModelOptions
from dminimax.problems.supervised import Supervised, TargetScaling, numbered, shares_of, untested
from dminimax.sets import Simplex
from dminimax.settings.options import NonNegative, checked


class GroupDRO(Supervised):
    """f = Σ_g y_g · (mean loss of group g) − η‖y − uniform‖², with y on the simplex.

    A sample's loss is divided by its group's network-wide share, so the nodes' mean is f whichever
    groups each holds. Where the data has no groups, the classes serve.
    """

    project_y = Simplex()
    inverse_shares: Tensor

    @checked
    def __init__(
        self,
        *,
        shape: Sequence[int],
        class_counts: Sequence[int] | Tensor,
        group_counts: Sequence[int] | Tensor | None = None,
        group_shares: Sequence[float] | None = None,
        class_names: Sequence[str] | None = None,
        bounded: bool = True,
        target_scaling: TargetScaling = None,
        eta: NonNegative = 0.0,
        **model: Unpack[ModelOptions],
    ) -> None:
        shares = shares_of(class_counts if group_counts is None else group_counts, group_shares)
        if target_scaling and len(shares) == 1:
            raise DminimaxError("group_dro needs groups for regression; name them with data.group")
        names = numbered(len(class_counts), class_names)
        super().__init__(shape, names, bounded, target_scaling, model)
        self.y = nn.Parameter(torch.full((len(shares),), 1 / len(shares)))
        self.register_buffer("inverse_shares", shares.reciprocal().nan_to_num(posinf=0).to(self.y))
        self._eta = eta

    def loss(self, batch: Any) -> Tensor:
        inputs, labels, groups = self.unpack(batch)
        losses = self.losses(self.predict(inputs), labels)
        weights = (self.y * self.inverse_shares)[groups]
        return (weights * losses).mean() - self._eta * (self.y - 1 / len(self.y)).square().sum()

    def tally(self, batches: Iterable[Any]) -> dict[str, Tensor]:
        samples, scores = torch.zeros(2, len(self.y), dtype=torch.float64)
        for batch in batches:
            inputs, labels, groups = self.unpack(batch)
            samples += groups.cpu().bincount(minlength=len(samples))
            scores.index_add_(0, groups.cpu(), self.scores(self.predict(inputs), labels))
        return {"samples": samples, "correct": scores}

    def summarize(self, sums: Mapping[str, Tensor]) -> dict[str, float]:
        samples, scores, name = sums["samples"], sums["correct"], self.score_name
        if not samples.any():
            return {}
        means = (scores / samples)[samples > 0]
        return {
            f"test_{name}": float(scores.sum() / samples.sum()),
            f"worst_group_{name}": float(means.min() if name == "accuracy" else means.max()),
        } | untested(samples, self.inverse_shares)
