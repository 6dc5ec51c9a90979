"""Classifiers trained against perturbed inputs."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, cross_entropy

from dminimax.problems.attack import Attack, AttackedClassifier
from dminimax.problems.models import Norm, build_model, suits_vmap
from dminimax.sets import Ball
from dminimax.settings.options import (
    Count,
    Natural,
    NonNegative,
    checked,
)


class Robust(AttackedClassifier):
    """f_i = loss(x; inputs + y) − η‖y‖², with one perturbation y for all samples, ‖y‖₂ ≤ 1.

    `robust_accuracy` is measured under a stronger adversary: a PGD attack on each test sample.
    """

    project_y = Ball(1.0)

    @checked
    def __init__(
        self,
        *,
        shape: Sequence[int],
        classes: int,
        bounded: bool = True,
        model: str | None = None,
        width: int | None = None,
        norm: Norm | None = None,
        eta: NonNegative = 0.1,
        attack_radius: NonNegative = 0.1,
        attack_steps: Natural = 10,
    ) -> None:
        network = build_model(model, shape, classes, width=width, norm=norm)
        super().__init__(network, Attack(attack_radius, attack_steps, bounded))
        self.y = nn.Parameter(torch.zeros(*shape))
        self.batchable = suits_vmap(model, norm)
        self._eta = eta

    def loss(self, batch: Sequence[Tensor]) -> Tensor:
        inputs, labels, *_ = batch
        logits = _perturbed_logits(self.x, inputs, self.y)
        return cross_entropy(logits, labels) - self._eta * self.y.square().sum()


def _perturbed_logits(model: nn.Module, inputs: Tensor, perturbation: Tensor) -> Tensor:
    """model(inputs + perturbation).

    A convolution is linear, so the cnn can convolve the perturbation once and spare each sample's
    input gradient, which would be a quarter of the step.
    """
    first, *rest = model.children()
    if not isinstance(model, nn.Sequential) or not isinstance(first, nn.Conv2d):
        return model(inputs + perturbation)
    hidden = first(inputs) + conv2d(perturbation, first.weight, None, first.stride, first.padding)
    for layer in rest:
        hidden = layer(hidden)
    return hidden


class Adversarial(AttackedClassifier):
    """f_i = the mean over samples of max loss(x; input + δ), with ‖δ‖∞ ≤ `radius`.

    Each δ is found by `steps` of PGD and never leaves its node, so there is no y. The test attack
    has the same radius unless `attack_radius` is given.
    """

    @checked
    def __init__(
        self,
        *,
        shape: Sequence[int],
        classes: int,
        bounded: bool = True,
        model: str | None = None,
        width: int | None = None,
        norm: Norm | None = None,
        radius: NonNegative = 0.1,
        steps: Count = 3,
        attack_radius: NonNegative | None = None,
        attack_steps: Natural = 20,
    ) -> None:
        network = build_model(model, shape, classes, width=width, norm=norm)
        test_radius = radius if attack_radius is None else attack_radius
        super().__init__(network, Attack(test_radius, attack_steps, bounded))
        self._attack = Attack(radius, steps, bounded)

    def loss(self, batch: Sequence[Tensor]) -> Tensor:
        inputs, labels, *_ = batch
        return cross_entropy(self.x(self._attack(self.x, inputs, labels)), labels)
