"""Worst-group loss (Sagawa et al., arXiv 1911.08731)."""

from collections.abc import Iterable, Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from dminimax.problem import Problem
from dminimax.problems.models import Norm, build_model, suits_vmap
from dminimax.sets import Simplex
from dminimax.settings.options import (
    NonNegative,
    checked,
)


class GroupDRO(Problem):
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
        model: str | None = None,
        width: int | None = None,
        norm: Norm | None = None,
        eta: NonNegative = 0.0,
    ) -> None:
        super().__init__()
        counts = torch.as_tensor(class_counts if group_counts is None else group_counts).double()
        self.x = build_model(model, shape, len(class_counts), width=width, norm=norm)
        self.y = nn.Parameter(torch.full((len(counts),), 1 / len(counts)))
        self.register_buffer("inverse_shares", (counts.sum() / counts.clamp(min=1)).to(self.y))
        self._eta = eta
        self.batchable = suits_vmap(model, norm)

    def loss(self, batch: Sequence[Tensor]) -> Tensor:
        inputs, labels, groups = batch[0], batch[1], batch[-1]
        losses = cross_entropy(self.x(inputs), labels, reduction="none")
        weights = (self.y * self.inverse_shares)[groups]
        return (weights * losses).mean() - self._eta * (self.y - 1 / len(self.y)).square().sum()

    def tally(self, batches: Iterable[Sequence[Tensor]]) -> dict[str, Tensor]:
        samples, correct = torch.zeros(2, len(self.y), dtype=torch.float64)
        for batch in batches:
            inputs, labels, groups = batch[0], batch[1], batch[-1]
            right = self.x(inputs).argmax(1) == labels
            samples += groups.cpu().bincount(minlength=len(samples))
            correct += groups[right].cpu().bincount(minlength=len(samples))
        return {"samples": samples, "correct": correct}

    def summarize(self, sums: Mapping[str, Tensor]) -> dict[str, float]:
        samples, correct = sums["samples"], sums["correct"]
        if not samples.any():
            return {}
        return {
            "test_accuracy": float(correct.sum() / samples.sum()),
            "worst_group_accuracy": float((correct / samples)[samples > 0].min()),
        }
