"""The L∞ PGD attack (Madry et al., arXiv 1706.06083), and a model's score under it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from dminimax.problem import in_eval_mode
from dminimax.problems.supervised import Inputs, Supervised
from dminimax.settings.randomness import generator


@dataclass(frozen=True)
class Attack:
    """Signed gradient steps from a random start, within `radius` of each point."""

    radius: float
    steps: int
    bounded: bool

    @property
    def active(self) -> bool:
        return self.radius > 0 and self.steps > 0

    def __call__(
        self, losses: Callable[[Tensor], Tensor], points: Tensor, rng: torch.Generator | None = None
    ) -> Tensor:
        if not self.active:
            return points
        low, high = points - self.radius, points + self.radius
        if self.bounded:
            low, high = low.clamp(0, 1), high.clamp(0, 1)
        attacked = torch.lerp(low, high, torch.rand(points.shape, generator=rng).to(points))
        # Madry's stride: the steps together can cross the ball with some to spare.
        stride = 2.5 * self.radius / self.steps
        for _ in range(self.steps):
            with torch.enable_grad():
                probe = attacked.detach().requires_grad_()
                (slope,) = torch.autograd.grad(losses(probe).sum(), probe)
            attacked = attacked.add(slope.sign_(), alpha=stride).clamp_(low, high)
        return attacked


class Attacked(Supervised):
    """A predictor that is tested on clean and on attacked inputs."""

    _test_attack: Attack

    def predict_attacked(
        self, attack: Attack, inputs: Inputs, labels: Tensor, rng: torch.Generator | None = None
    ) -> Tensor:
        """The attack leaves the model's gradients, statistics and modes as they were."""

        def losses(points: Tensor) -> Tensor:
            return self.losses(self.predict_at(inputs, points), labels)

        with in_eval_mode(self.x):
            attacked = attack(losses, self.points(inputs), rng)
        return self.predict_at(inputs, attacked)

    def tally(self, batches: Iterable[Any]) -> dict[str, Tensor]:
        samples, clean, robust = torch.zeros(3, dtype=torch.float64)
        rng = generator("attack")
        for batch in batches:
            inputs, labels, _ = self.unpack(batch)
            scores = self.scores(self.predict(inputs), labels)
            samples, clean = samples + len(labels), clean + scores.sum()
            if self.score_name == "accuracy":  # a sample that is wrong already stays so
                right = scores.bool().to(labels.device)
                inputs, labels = _rows(inputs, right), labels[right]
            if self._test_attack.active and len(labels):
                outputs = self.predict_attacked(self._test_attack, inputs, labels, rng)
                robust = robust + self.scores(outputs, labels).sum()
        return {"samples": samples, "correct": clean, "robust": robust}

    def summarize(self, sums: Mapping[str, Tensor]) -> dict[str, float]:
        if not sums["samples"]:
            return {}
        metrics = {f"test_{self.score_name}": float(sums["correct"] / sums["samples"])}
        if self._test_attack.active:
            metrics[f"robust_{self.score_name}"] = float(sums["robust"] / sums["samples"])
            metrics["attack_radius"] = float(self._test_attack.radius)
        return metrics


def _rows(inputs: Inputs, mask: Tensor) -> Inputs:
    return inputs[mask] if isinstance(inputs, Tensor) else {k: v[mask] for k, v in inputs.items()}
