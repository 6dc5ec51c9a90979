"""Weights on the groups, which y moves towards the group whose loss is largest."""

from collections.abc import Iterable, Mapping
from typing import Literal

import torch
from torch import Tensor, nn

from dminimax.problem import Problem

Groups = Literal["nodes"] | None


class WorstGroup(Problem):
    """A sample's loss is divided by its group's network-wide share, so the nodes' mean is
    f = Σ_g y_g · (mean loss of group g) − η‖y − uniform‖², whichever groups each holds."""

    inverse_shares: Tensor

    def weigh_groups(self, shares: Tensor, eta: float, groups: Groups) -> None:
        present = (shares > 0).to(torch.get_default_dtype())
        self.y = nn.Parameter(present / present.sum())
        self.register_buffer("inverse_shares", shares.reciprocal().nan_to_num(posinf=0).to(self.y))
        self._eta, self._are_nodes = eta, groups == "nodes"

    def weighted(self, losses: Tensor, groups: Tensor) -> Tensor:
        weights = (self.y * self.inverse_shares)[groups]
        if not self._eta:
            return (weights * losses).mean()
        present = self.inverse_shares.sign()  # or y would keep a share for a site that has left
        distance = (self.y - present / present.sum()).square().sum()
        return (weights * losses).mean() - self._eta * distance

    def tally_groups(self, parts: Iterable[tuple[Tensor, Tensor, Tensor]]) -> dict[str, Tensor]:
        """From each sample's group, its score, and how many it counts for."""
        sums = torch.zeros(2, len(self.y), dtype=torch.float64)
        for groups, scores, sizes in parts:
            sums.index_add_(1, groups.cpu(), torch.stack([sizes.to(sums), scores.to(sums)]))
        # A node's mean is shown to all, as y shows it anyway. Its size is not.
        by_group = (sums / sums[0]).nan_to_num() if self._are_nodes else sums
        return {"total": sums.sum(1), "samples": by_group[0], "correct": by_group[1]}

    def group_means(self, sums: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        """The mean over all samples, and that of each group which has any."""
        size, total = sums["total"]
        return total / size, (sums["correct"] / sums["samples"])[sums["samples"] > 0]


def untested(samples: Tensor, inverse_shares: Tensor) -> dict[str, float]:
    """How many of the groups that train have no sample here, if any."""
    count = int(((samples.cpu() == 0) & (inverse_shares.cpu() > 0)).sum())
    return {"untested_groups": count} if count else {}
