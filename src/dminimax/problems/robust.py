"""Classifiers and regressors trained against perturbed inputs."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d
from typing_extensions import Unpack

from dminimax.problems.attack import Attack, Attacked
from dminimax.problems.building import ModelOptions
from dminimax.problems.supervised import Inputs, TargetScaling, numbered
from dminimax.sets import Ball
from dminimax.settings.options import Count, Natural, NonNegative, checked


class Robust(Attacked):
    """f_i = loss(x; inputs + y) − η‖y‖², with one perturbation y for all samples, ‖y‖₂ ≤ 1.

    For text, y is added to every token's embedding. The robust metric is measured under a
    stronger adversary: a PGD attack on each test sample.
    """

    project_y = Ball(1.0)

    @checked
    def __init__(
        self,
        *,
        shape: Sequence[int],
        classes: int,
        bounded: bool = True,
        class_names: Sequence[str] | None = None,
        target_scaling: TargetScaling = None,
        eta: NonNegative = 0.1,
        attack_radius: NonNegative = 0.1,
        attack_steps: Natural = 10,
        **model: Unpack[ModelOptions],
    ) -> None:
        super().__init__(shape, numbered(classes, class_names), bounded, target_scaling, model)
        embedding = self.embedding
        self._test_attack = Attack(attack_radius, attack_steps, bounded and embedding is None)
        self.y = nn.Parameter(
            torch.zeros(shape if embedding is None else embedding.weight.shape[1:])
        )
        self._eta = eta

    def loss(self, batch: Any) -> Tensor:
        inputs, labels, _ = self.unpack(batch)
        losses = self.losses(self._predict_perturbed(inputs), labels)
        return losses.mean() - self._eta * self.y.square().sum()

    def _predict_perturbed(self, inputs: Inputs) -> Tensor:
        """A convolution is linear, so our cnn can convolve the perturbation once and spare each
        sample's input gradient, which would be a quarter of the step."""
        is_plain = self.network.is_ours and self.network.size is None
        if not (is_plain and isinstance(self.x, nn.Sequential) and type(self.x[0]) is nn.Conv2d):
            return self.predict(inputs, self.y)
        layers: Any = self.x.children()
        first, *rest = layers
        hidden = first(inputs) + conv2d(self.y, first.weight, None, first.stride, first.padding)
        for layer in rest:
            hidden = layer(hidden)
        return hidden


class Adversarial(Attacked):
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
        class_names: Sequence[str] | None = None,
        target_scaling: TargetScaling = None,
        radius: NonNegative = 0.1,
        steps: Count = 3,
        attack_radius: NonNegative | None = None,
        attack_steps: Natural = 20,
        **model: Unpack[ModelOptions],
    ) -> None:
        super().__init__(shape, numbered(classes, class_names), bounded, target_scaling, model)
        bounded = bounded and self.embedding is None
        test_radius = radius if attack_radius is None else attack_radius
        self._test_attack = Attack(test_radius, attack_steps, bounded)
        self._attack = Attack(radius, steps, bounded)
        self.batchable = False

    def loss(self, batch: Any) -> Tensor:
        inputs, labels, _ = self.unpack(batch)
        return self.losses(self.predict_attacked(self._attack, inputs, labels), labels).mean()
