"""WGAN-GP (Gulrajani et al., arXiv 1704.00028)."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import softplus

from dminimax.errors import DminimaxError, OptionError
from dminimax.problem import Problem
from dminimax.problems.gan_classifiers import load_classifier, train_classifier
from dminimax.problems.gan_scores import ClassifierScorer, InceptionScorer, Scorer
from dminimax.settings.options import Count, NonNegative, checked
from dminimax.settings.randomness import generator

_GRID_SAMPLES = 64
_CHUNK = 100


class GAN(Problem):
    """x generates images and y is their critic, under a gradient penalty of weight `penalty`.

    It keeps the slope near 1 for each "image" or, as TiAda has it, over each pixel's "channels".
    The "logistic" `objective` is the non-saturating loss of the first GAN.
    `scores` compares `score_samples` generated images with the test set, through Inception or
    through a classifier: the one that `classifier` names, or else one trained in `prepare`.
    """

    @checked
    def __init__(
        self,
        *,
        shape: Sequence[int],
        class_counts: Sequence[int] | Tensor,
        bounded: bool = True,
        width: Annotated[Count, Field(ge=4, le=4096)] = 64,
        latents: Annotated[Count, Field(le=4096)] = 50,
        objective: Literal["wasserstein", "logistic"] = "wasserstein",
        penalty: NonNegative = 10.0,
        penalty_norm: Literal["image", "channels"] = "image",
        critic_norm: Literal["none", "instance", "layer"] = "none",
        scores: Literal["classifier", "inception", "none"] = "classifier",
        score_samples: Annotated[Count, Field(ge=10, le=1_000_000)] = 2000,
        classifier: str | None = None,
        classifier_weights: str | None = None,
    ) -> None:
        super().__init__()
        if len(shape) != 3 or not bounded:
            raise DminimaxError(
                "the gan problem needs images (channels, height, width) with values in [0, 1]; "
                f"these inputs have shape {tuple(shape)}{'' if bounded else ' and other values'}"
            )
        if classifier is not None and scores != "classifier":
            raise OptionError(f"classifier needs scores=classifier, not {scores}")
        if penalty_norm != "image" and not penalty:
            raise OptionError("penalty_norm has no effect without a penalty")
        if classifier_weights is not None and classifier is None:
            raise OptionError("classifier_weights needs a classifier to load them into")
        self.x = _generator_network(shape, width, latents)
        self.y = _critic_network(shape, width, critic_norm)
        self._shape, self._class_counts = tuple(shape), torch.as_tensor(class_counts)
        self._latents, self._penalty = latents, penalty
        self._cost = softplus if objective == "logistic" else torch.positive
        self._penalty_dims = (1, 2, 3) if penalty_norm == "image" else (1,)
        self._scores, self._score_samples = scores, score_samples
        self._classifier, self._weights = classifier, classifier_weights
        self._scorer: Scorer | None = None

    def loss(self, batch: Sequence[Tensor], players: str = "xy") -> tuple[Tensor, Tensor]:
        """The generator's loss and the critic's. One that `players` leaves out is zero."""
        real = 2 * batch[0] - 1
        with torch.set_grad_enabled(torch.is_grad_enabled() and "x" in players):
            fake = self.x(torch.randn(len(real), self._latents, device=real.device))
        x_loss = self._cost(-self.y(fake)).mean() if "x" in players else real.new_zeros(())
        y_loss = real.new_zeros(())
        if "y" in players:
            y_loss = self._critic_loss(real, fake.detach().to(real.dtype))  # autocast narrows it
        return x_loss, y_loss

    def _critic_loss(self, real: Tensor, fake: Tensor) -> Tensor:
        real_verdicts, fake_verdicts = self.y(torch.cat([real, fake])).chunk(2)
        loss = self._cost(fake_verdicts).mean() + self._cost(-real_verdicts).mean()
        if not self._penalty:
            return loss
        between = torch.lerp(real, fake, torch.rand_like(real[:, :1, :1, :1])).requires_grad_()
        with torch.enable_grad():
            (slopes,) = torch.autograd.grad(self.y(between).sum(), between, create_graph=True)
        excess = torch.linalg.vector_norm(slopes, dim=self._penalty_dims) - 1
        return loss + self._penalty * excess.square().mean()

    def prepare(
        self, batches: Iterable[Sequence[Tensor]], *, total: Callable[[Tensor], Tensor]
    ) -> None:
        """Load or train the network that scores the samples."""
        shape, counts, device = self._shape, self._class_counts, self.x[1].weight.device
        if self._scores == "inception":
            self._scorer = InceptionScorer(shape, device)
        elif self._scores == "classifier":
            if self._classifier is None:
                network = train_classifier(batches, shape, counts, total)
            else:
                network = load_classifier(self._classifier, self._weights, shape, len(counts))
            self._scorer = ClassifierScorer(network, shape, device)

    def tally(self, batches: Iterable[Sequence[Tensor]]) -> dict[str, Tensor]:
        if self._scores == "none":
            return {}
        if self._scorer is None:
            raise DminimaxError("call the GAN's prepare() before evaluating it")
        return self._scorer.tally(batch[0] for batch in batches)

    def summarize(self, sums: Mapping[str, Tensor]) -> dict[str, float]:
        if self._scorer is None:
            return {}
        return self._scorer.compare(sums, self._generate(self._score_samples))

    def samples(self) -> Tensor:
        return torch.cat(list(self._generate(_GRID_SAMPLES)))

    @torch.no_grad()
    def _generate(self, count: int) -> Iterable[Tensor]:
        """Images in [0, 1], in chunks, from the same latents at every call and in every run."""
        rng = generator("gan latents")
        for start in range(0, count, _CHUNK):
            size = (min(_CHUNK, count - start), self._latents)
            latents = torch.randn(size, generator=rng, dtype=torch.float32)
            yield (self.x(latents.to(self.x[1].weight)) + 1) / 2


def _kernels(shape: Sequence[int]) -> list[tuple[int, int]]:
    """From the image inwards: three that halve each side, then one that covers what is left."""
    height, width = shape[1:]
    kernels = []
    for _ in range(3):
        kernels.append((4 - height % 2, 4 - width % 2))
        height, width = math.ceil(height / 2), math.ceil(width / 2)
    return [*kernels, (height, width)]


def _generator_network(shape: Sequence[int], width: int, latents: int) -> nn.Sequential:
    *doubling, first = _kernels(shape)
    channels = [width, width // 2, width // 4, shape[0]]
    layers = [nn.Unflatten(1, (latents, 1, 1)), nn.ConvTranspose2d(latents, width, first)]
    for before, after, kernel in zip(channels, channels[1:], doubling[::-1], strict=False):
        # Batch norm's statistics, averaged over nodes, would not be the averaged generator's.
        # With few channels, a plain ReLU leaves flat grey patches.
        layers += [nn.GroupNorm(1, before), nn.LeakyReLU(0.2), _upsampler(before, after, kernel)]
    layers[-1].get_parameter("weight").data *= 0.3  # start clear of the tanh's flat ends
    return nn.Sequential(*layers, nn.Tanh())


def _upsampler(before: int, after: int, kernel: tuple[int, int]) -> nn.ConvTranspose2d:
    """Starts as bilinear interpolation: random taps draw a checkerboard that is slow to unlearn."""
    layer = nn.ConvTranspose2d(before, after, kernel, 2, 1)
    rows, columns = (1 - (torch.arange(size) - (size - 1) / 2).abs() / 2 for size in kernel)
    mixture = torch.randn(before, after, 1, 1) / math.sqrt(before)
    layer.load_state_dict({"weight": mixture * rows.outer(columns), "bias": torch.zeros(after)})
    return layer


def _critic_network(shape: Sequence[int], width: int, norm: str) -> nn.Sequential:
    *halving, last = _kernels(shape)
    if norm == "instance" and last == (1, 1):
        raise OptionError("critic_norm cannot be instance for images of 8×8 pixels or fewer")
    channels = [shape[0], width // 4, width // 2, width]
    layers: list[nn.Module] = []
    for before, after, kernel in zip(channels, channels[1:], halving, strict=False):
        normalize: nn.Module = nn.Identity()
        if norm == "instance":
            normalize = nn.InstanceNorm2d(after, affine=True)
        elif norm == "layer" and layers:  # on the first, it would hide the images' contrast
            normalize = nn.GroupNorm(1, after)
        layers += [nn.Conv2d(before, after, kernel, 2, 1), normalize, nn.LeakyReLU(0.2)]
    return nn.Sequential(*layers, nn.Conv2d(width, 1, last), nn.Flatten(0))
