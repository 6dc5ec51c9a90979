"""Where the classifier that scores a GAN comes from: the user, or a short training."""

import pickle
import pkgutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from dminimax.errors import OptionError
from dminimax.problems.models import build_model
from dminimax.settings.randomness import generator

_STEPS = 800
_BATCH = 64
_FEATURES = 128
_MAX_IMAGES = 20_000
_MAX_SIDE = 32


def load_classifier(
    name: str, weights: str | None, shape: Sequence[int], classes: int
) -> nn.Module:
    """The result of calling `module.factory`, or a model by name, with a state dict from a file."""
    with _repeatable():
        if "." in str(name):
            classifier = _call_factory(name)
        elif weights is None:
            raise OptionError(f"classifier_weights must name a file of weights for {name}")
        else:
            try:
                classifier = build_model(name, shape, classes)
            except OptionError as error:
                raise OptionError(f"classifier {str(error).removeprefix('model ')}") from error
    if weights is not None:
        _load_weights(classifier, str(weights))
    return classifier


def _call_factory(name: str) -> nn.Module:
    try:
        classifier = pkgutil.resolve_name(name)()
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise OptionError(f"classifier {name} cannot be imported and called: {error}") from error
    if not isinstance(classifier, nn.Module):
        raise OptionError(
            f"classifier {name} must return an nn.Module, not {type(classifier).__name__}"
        )
    return classifier


def _load_weights(classifier: nn.Module, path: str) -> None:
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except OSError as error:
        raise OptionError(f"classifier_weights {path} cannot be read: {error.strerror}") from error
    except (pickle.UnpicklingError, EOFError, LookupError, RuntimeError, ValueError) as error:
        raise OptionError(
            f"classifier_weights {path} is not a state dict written by torch.save"
        ) from error
    try:
        classifier.load_state_dict(state)
    except (RuntimeError, TypeError) as error:
        cause = " ".join(str(error).split())[:300]
        raise OptionError(
            f"classifier_weights {path} do not fit the classifier: {cause}"
        ) from error


@torch.enable_grad()
def train_classifier(
    batches: Iterable[Sequence[Tensor]],
    shape: Sequence[int],
    class_counts: Tensor,
    total: Callable[[Tensor], Tensor],
) -> nn.Module:
    """A small CNN, the same on every process: they add up their gradients through `total`."""
    small = (shape[0], min(shape[1], _MAX_SIDE), min(shape[2], _MAX_SIDE))
    shrink = nn.AdaptiveAvgPool2d(small[1:])
    images, labels = _subsample(batches, shrink, _MAX_IMAGES / float(class_counts.sum()))
    held = torch.tensor(float(len(labels)))
    share = held / total(held.clone())
    with _repeatable():
        network = nn.Sequential(
            build_model("cnn", small, _FEATURES), nn.ELU(), nn.Linear(_FEATURES, len(class_counts))
        )
        optimizer = torch.optim.Adam(network.parameters())
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=_STEPS)
        for _ in range(_STEPS):
            drawn = torch.randint(len(labels), (_BATCH,))
            optimizer.zero_grad()
            (share * cross_entropy(network(images[drawn]), labels[drawn])).backward()
            gradients: list[Any] = [each.grad for each in network.parameters()]
            vector_to_parameters(total(parameters_to_vector(gradients)), gradients)
            optimizer.step()
            schedule.step()
    return nn.Sequential(shrink, network)


def _subsample(
    batches: Iterable[Sequence[Tensor]], shrink: nn.Module, fraction: float
) -> tuple[Tensor, Tensor]:
    """A random part, since the batches may come class by class and may not fit in memory."""
    rng = generator("scoring classifier")
    images: list[Tensor] = []
    labels: list[Tensor] = []
    for batch in batches:
        kept = torch.rand(len(batch[1]), generator=rng) < fraction
        kept[0] |= not images  # even a tiny shard has something to draw from
        images.append(shrink(batch[0].cpu()[kept]))
        labels.append(batch[1].cpu()[kept])
    return torch.cat(images), torch.cat(labels)


@contextmanager
def _repeatable() -> Iterator[None]:
    """One seed and one thread, so that runs with any seed or placement share a yardstick."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            yield
    finally:
        torch.set_num_threads(threads)
