"""Fréchet distance and inception-style score. The real images enter only through sums."""

import math
import statistics
from collections.abc import Iterable, Mapping, Sequence

import torch
from torch import Tensor, nn

from dminimax.errors import OptionError

MAX_FEATURES = 8192

Moments = Mapping[str, Tensor]


class Scorer:
    """Compares images by a network's features. Being no module, it is not in the GAN's state."""

    distance_name: str
    dimension: int

    def embed(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Features and logits of images in [0, 1]."""
        raise NotImplementedError

    def scores(self, logits: Tensor) -> dict[str, float]:
        raise NotImplementedError

    @torch.no_grad()
    def tally(self, batches: Iterable[Tensor]) -> dict[str, Tensor]:
        return self._moments(self.embed(images)[0] for images in batches)

    @torch.no_grad()
    def compare(self, real: Moments, fakes: Iterable[Tensor]) -> dict[str, float]:
        features, logits = zip(*map(self.embed, fakes), strict=True)
        real, fake = {name: value.cpu() for name, value in real.items()}, self._moments(features)
        metrics = self.scores(torch.cat(logits).double().cpu())
        if real["count"] >= 2:
            diverged = not fake["sum"].isfinite().all()
            metrics[self.distance_name] = math.nan if diverged else _frechet(real, fake)
        return metrics

    def _moments(self, batches: Iterable[Tensor]) -> dict[str, Tensor]:
        count = torch.zeros((), dtype=torch.float64)
        first = count.new_zeros(self.dimension)
        second = count.new_zeros(self.dimension, self.dimension)
        for features in batches:
            rows = features.double().cpu()
            count += len(rows)
            first += rows.sum(0)
            second.addmm_(rows.T, rows)
        return {"count": count, "sum": first, "products": second}


class ClassifierScorer(Scorer):
    """Takes as features what the classifier's last linear layer reads."""

    distance_name = "classifier_frechet_distance"

    def __init__(self, classifier: nn.Module, shape: Sequence[int], device: torch.device) -> None:
        heads = [layer for layer in classifier.modules() if isinstance(layer, nn.Linear)]
        if not heads or heads[-1].in_features > MAX_FEATURES:
            raise OptionError(
                f"classifier must end in an nn.Linear with at most {MAX_FEATURES:,} inputs"
            )
        self._classifier = classifier.to(device, torch.get_default_dtype()).eval()
        self._head, self.dimension = heads[-1], heads[-1].in_features
        try:
            self.tally([torch.zeros(2, *shape, device=device)])
        except (RuntimeError, IndexError) as error:
            raise OptionError(
                f"classifier cannot score images of shape {tuple(shape)}: {error}"
            ) from error

    def embed(self, images: Tensor) -> tuple[Tensor, Tensor]:
        features: list[Tensor] = []
        with self._head.register_forward_pre_hook(lambda _, inputs: features.extend(inputs)):
            logits = self._classifier(images)
        return features[-1], logits

    def scores(self, logits: Tensor) -> dict[str, float]:
        rarest = int(logits.argmax(1).bincount(minlength=logits.shape[1]).min())
        return {"classifier_score": _score(logits), "rarest_class_share": rarest / len(logits)}


def _score(logits: Tensor) -> float:
    """High where each image shows one class clearly, and all of them show every class."""
    beliefs, entropy = logits.softmax(1), torch.special.entr
    return float((entropy(beliefs.mean(0)).sum() - entropy(beliefs).sum(1).mean()).exp())


def _frechet(real: Moments, fake: Moments) -> float:
    (real_mean, real_covariance), (fake_mean, fake_covariance) = map(_gaussian, (real, fake))
    # tr √(AB) from the symmetric √A B √A, which stays real when a covariance is singular.
    variances, axes = torch.linalg.eigh(real_covariance)
    root = axes * variances.clamp(min=0).sqrt()
    overlap = torch.linalg.eigvalsh(root.T @ fake_covariance @ root).clamp(min=0).sqrt().sum()
    spread = real_covariance.trace() + fake_covariance.trace() - 2 * overlap
    return float((real_mean - fake_mean).square().sum() + spread)


def _gaussian(moments: Moments) -> tuple[Tensor, Tensor]:
    count = moments["count"]
    mean = moments["sum"] / count
    return mean, (moments["products"] - count * mean.outer(mean)) / (count - 1)


class InceptionScorer(Scorer):
    """FID and the inception score, sharing one pass through torchmetrics' Inception network."""

    distance_name = "fid"
    dimension = 2048

    def __init__(self, shape: Sequence[int], device: torch.device) -> None:
        if shape[0] not in (1, 3):
            raise OptionError(f"scores=inception needs 1 or 3 colour channels, not {shape[0]}")
        try:
            from torchmetrics.image.fid import FrechetInceptionDistance

            # Published scores resize as TensorFlow 1 did, without antialiasing.
            self._inception = FrechetInceptionDistance(antialias=False).inception
        except ImportError as error:
            raise OptionError(
                "scores=inception needs the extra: pip install torchmetrics torch-fidelity"
            ) from error
        except (OSError, RuntimeError) as error:
            raise OptionError(
                f"scores=inception could not get Inception's weights ({error}). Copy "
                f"torch-fidelity's weights-inception-2015-12-05-6726825d.pth into "
                f"{torch.hub.get_dir()}/checkpoints, or use scores=classifier"
            ) from error
        self._inception.to(device)

    def embed(self, images: Tensor) -> tuple[Tensor, Tensor]:
        features = self._inception((255 * images).round().byte().expand(-1, 3, -1, -1))
        # By convention the inception score leaves out the last layer's bias.
        return features, features @ self._inception.get_parameter("fc.weight").T

    def scores(self, logits: Tensor) -> dict[str, float]:
        """The mean over ten random splits, by convention."""
        order = torch.randperm(len(logits), generator=torch.Generator().manual_seed(0))
        return {"inception_score": statistics.fmean(map(_score, logits[order].chunk(10)))}
