"""The L∞ PGD attack (Madry et al., arXiv 1706.06083), and accuracy under it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from dminimax.problem import Problem
from dminimax.settings.randomness import generator


@dataclass(frozen=True)
class Attack:
    """Signed gradient steps from a random start, within `radius` of each input."""

    radius: float
    steps: int
    bounded: bool

    @property
    def active(self) -> bool:
        return self.radius > 0 and self.steps > 0

    def __call__(
        self, model: nn.Module, inputs: Tensor, labels: Tensor, rng: torch.Generator | None = None
    ) -> Tensor:
        """The attacked inputs. The model's gradients, statistics and mode stay as they were."""
        if not self.active:
            return inputs
        low, high = inputs - self.radius, inputs + self.radius
        if self.bounded:
            low, high = low.clamp(0, 1), high.clamp(0, 1)
        start = torch.rand(inputs.shape, generator=rng).to(inputs)
        attacked = torch.lerp(low, high, start)
        # Madry's stride: the steps together can cross the ball with some to spare.
        stride = 2.5 * self.radius / self.steps
        was_training = model.training
        model.eval()
        for _ in range(self.steps):
            ascent = _input_gradient(model, attacked, labels).sign_()
            attacked = attacked.add(ascent, alpha=stride).clamp_(low, high)
        model.train(was_training)
        return attacked


@torch.enable_grad()
def _input_gradient(model: nn.Module, inputs: Tensor, labels: Tensor) -> Tensor:
    inputs = inputs.detach().requires_grad_()
    loss = cross_entropy(model(inputs), labels, reduction="sum")
    return torch.autograd.grad(loss, inputs)[0]


class AttackedClassifier(Problem):
    """A problem whose x is a classifier, tested on clean and on attacked inputs."""

    def __init__(self, model: nn.Module, attack: Attack) -> None:
        super().__init__()
        self.x = model
        self._test_attack = attack

    def tally(self, batches: Iterable[Sequence[Tensor]]) -> dict[str, Tensor]:
        samples = correct = robust = 0
        rng = generator("attack")
        for inputs, labels, *_ in batches:
            right = self.x(inputs).argmax(1) == labels
            samples += len(labels)
            correct += int(right.sum())
            if self._test_attack.active and right.any():
                attacked = self._test_attack(self.x, inputs[right], labels[right], rng)
                robust += int((self.x(attacked).argmax(1) == labels[right]).sum())
        counts = {"samples": samples, "correct": correct, "robust": robust}
        return {name: torch.tensor(count, dtype=torch.float64) for name, count in counts.items()}

    def summarize(self, sums: Mapping[str, Tensor]) -> dict[str, float]:
        if not sums["samples"]:
            return {}
        metrics = {"test_accuracy": float(sums["correct"] / sums["samples"])}
        if self._test_attack.active:
            metrics["robust_accuracy"] = float(sums["robust"] / sums["samples"])
            metrics["attack_radius"] = float(self._test_attack.radius)
        return metrics
