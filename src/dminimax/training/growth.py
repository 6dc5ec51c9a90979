"""Noticing a run that blows up long before its numbers overflow."""

from collections.abc import Mapping

import torch
from torch import Tensor

from dminimax.errors import Diverged

_EARLY_STEPS = 10
_MOST_GROWTH = 1e9


class Growth:
    """Losses are judged against their own size in the first steps, whatever their units."""

    def __init__(self, nodes: int, device: torch.device) -> None:
        self.early = torch.zeros(nodes, dtype=torch.float64, device=device)
        self._latest = self.early

    def note(self, step: int, losses: Tensor) -> None:
        self._latest = losses
        if step <= _EARLY_STEPS:
            self.early = torch.maximum(self.early, self._sizes())

    def rows(self) -> dict[str, Tensor]:
        """For the network to average, perhaps in float32, for which fourth roots are in range."""
        self.early = torch.where(self.early > 0, self.early, self._sizes())
        return {"growth": torch.column_stack([self._sizes(), self.early]).pow(0.25).float()}

    def check(self, step: int, means: Mapping[str, Tensor]) -> None:
        now, early = (means["growth"].double() ** 4).tolist()
        if now > _MOST_GROWTH * early:
            raise Diverged(
                f"the run diverged by step {step}: the size of the loss has grown from {early:.2g} "
                f"in the first steps to {now:.2g}. Lower the stepsizes, or choose another method"
            )

    def _sizes(self) -> Tensor:
        """One that is not finite is the business of the optimizer's guard."""
        return self._latest.double().abs().nan_to_num(0, 0)
