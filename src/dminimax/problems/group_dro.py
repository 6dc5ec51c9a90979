"""Worst-group loss (Sagawa et al., arXiv 1911.08731)."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from typing_extensions import Unpack

from dminimax.errors import DminimaxError
from dminimax.problems.building import ModelOptions
from dminimax.problems.supervised import Supervised, TargetScaling, numbered, shares_of
from dminimax.problems.worst_group import Groups, WorstGroup, untested
from dminimax.sets import Simplex
from dminimax.settings.options import NonNegative, checked


class GroupDRO(Supervised, WorstGroup):
    """f = Σ_g y_g · (mean loss of group g) − η‖y − uniform‖², with y on the simplex.

    With `groups="nodes"` each node is a group. Otherwise, if the data has none, each class is.
    """

    project_y = Simplex()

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
        groups: Groups = None,
        eta: NonNegative = 0.0,
        **model: Unpack[ModelOptions],
    ) -> None:
        shares = shares_of(class_counts if group_counts is None else group_counts, group_shares)
        if target_scaling and len(shares) == 1 and groups is None:
            raise DminimaxError("group_dro needs groups for regression; name them with data.group")
        names = numbered(len(class_counts), class_names)
        super().__init__(shape, names, bounded, target_scaling, model)
        self.weigh_groups(shares, eta, groups)

    def loss(self, batch: Any) -> Tensor:
        inputs, labels, groups = self.unpack(batch)
        return self.weighted(self.losses(self.predict(inputs), labels), groups)

    def tally(self, batches: Iterable[Any]) -> dict[str, Tensor]:
        return self.tally_groups(
            (groups, self.scores(self.predict(inputs), labels), torch.ones_like(groups))
            for inputs, labels, groups in map(self.unpack, batches)
        )

    def summarize(self, sums: Mapping[str, Tensor]) -> dict[str, float]:
        if not sums["samples"].any():
            return {}
        (mean, means), name = self.group_means(sums), self.score_name
        return {
            f"test_{name}": float(mean),
            f"worst_group_{name}": float(means.min() if name == "accuracy" else means.max()),
        } | untested(sums["samples"], self.inverse_shares)
