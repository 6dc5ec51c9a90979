"""Noticing a run that blows up, though its numbers stay finite."""

from collections.abc import Mapping

import torch
from torch import Tensor

from dminimax.comm.registry import Registry
from dminimax.errors import Diverged

_EARLY_STEPS = 10
_MOST_GROWTH = 1e9  # of the loss on the way, where a method may overshoot and come back
_MOST_AT_THE_END = 20.0  # of the loss, and of the gradient's norm
_MOST_WITH_NO_Y = 5.0  # of the loss, which nothing but a failure then raises
_MOST_IF_STUCK = 1e3  # of the loss, where the gradient has not even fallen to a tenth


class Growth:
    """A node's *sizes* are those of its loss and of its gradient."""

    def __init__(
        self, hosted: range, device: torch.device, *, is_sketched: bool, is_game: bool
    ) -> None:
        self._is_game = is_game
        remedy = "raise network.rank" if is_sketched else "choose another method"
        self._advice = f"Lower the stepsizes, or {remedy}"
        self._early = torch.zeros(len(hosted), dtype=torch.float64, device=device)
        self._first, self._latest = self._early.new_zeros(2, len(hosted), 2)
        self._start = hosted.start

    def register(self, state: Registry) -> None:
        def add(name: str, rows: Tensor) -> None:
            def load(node: int, saved: float | list[float]) -> None:
                rows[node - self._start] = rows.new_tensor(saved)

            state.add_by_node(name, lambda n: rows[n - self._start].tolist(), load, shared=False)

        add("early_loss", self._early)
        add("first_sizes", self._first)

    @torch.no_grad()
    def note(self, step: int, losses: Tensor, norms_sq: Tensor) -> None:
        """What is not finite is the business of the optimizer's guard."""
        # With no y, a loss that falls far below zero is only good news.
        losses = losses if self._is_game or step <= _EARLY_STEPS else losses.clamp(min=0)
        self._latest = torch.column_stack([losses, norms_sq.sqrt()]).abs_().nan_to_num_(0, 0)
        torch.where(self._first.any(1, keepdim=True), self._first, self._latest, out=self._first)
        if step <= _EARLY_STEPS:
            torch.maximum(self._early, self._latest[:, 0], out=self._early)

    def rows(self) -> dict[str, Tensor]:
        """For the network to average, perhaps in float32, for which fourth roots are in range."""
        torch.where(self._early > 0, self._early, self._latest[:, 0], out=self._early)
        sizes = torch.column_stack([self._early, self._first, self._latest])
        return {"growth": sizes.pow(0.25).float()}

    def check(self, step: int, means: Mapping[str, Tensor]) -> None:
        """The loss is judged against its own size in the first steps, whatever its units."""
        early, _, _, now, _ = (means["growth"].double() ** 4).tolist()
        if now > _MOST_GROWTH * early:
            raise Diverged(
                f"the run diverged by step {step}: the size of the loss has grown from {early:.2g} "
                f"in the first steps to {now:.2g}. {self._advice}"
            )

    def check_end(self, step: int, means: Mapping[str, Tensor], norm_sq: float | None) -> None:
        """A game's loss may well grow on the way to its solution, but then its gradient does not.

        `norm_sq` is of the network's gradient, if that was measured. A start below 1 counts as 1,
        since a model that starts out trained may leave its tiny loss and come to no harm.
        """
        _, first_loss, first_norm, loss, norm = (means["growth"].double() ** 4).tolist()
        norm = norm if norm_sq is None else norm_sq**0.5
        is_steep = min(loss / max(first_loss, 1), norm / max(first_norm, 1)) > _MOST_AT_THE_END
        # A slope of g is worth about g² to a player, which a game that starts at zero may gain.
        is_stuck = loss / max(first_loss, first_norm**2, 1) > _MOST_IF_STUCK
        has_climbed = loss > _MOST_WITH_NO_Y * max(first_loss, 1) and norm > 2 * first_norm
        if is_steep or (has_climbed and not self._is_game) or (is_stuck and norm > first_norm / 10):
            raise Diverged(
                f"the run diverged by step {step}: the size of the loss has grown from "
                f"{first_loss:.2g} to {loss:.2g}, and that of the gradient has gone from "
                f"{first_norm:.2g} to {norm:.2g}. {self._advice}"
            )
