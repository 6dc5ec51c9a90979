"""Classifiers made of stock layers only, so that their weights load without dminimax."""

import itertools
import math
from collections.abc import Sequence
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import nn

from dminimax.errors import OptionError, suggest
from dminimax.settings.options import Count, check, checked

Norm = Literal["none", "batch", "group"]
_HIDDEN_LAYERS = {"shallow_mlp": 1, "mlp": 2}
MAX_WIDTH = {"shallow_mlp": 16_384, "mlp": 16_384, "cnn": 1_024, "tiada_cnn": 512}
OURS = ("linear", *MAX_WIDTH)


@checked
def build_model(
    model: str | None,
    shape: Sequence[int],
    outputs: int,
    *,
    width: int | None = None,
    norm: Norm | None = None,
) -> nn.Module:
    """A network from inputs of `shape` to `outputs` logits. None stands for the default."""
    if model is None:
        model = "cnn" if len(shape) == 3 else "mlp"
    if model in MAX_WIDTH:
        if width is not None:
            check("width", width, Annotated[Count, Field(le=MAX_WIDTH[model])])
        if model in _HIDDEN_LAYERS:
            sizes = [math.prod(shape), *[width or 128] * _HIDDEN_LAYERS[model]]
            return _initialize(_mlp(sizes, outputs, norm))
        _require_images(model, shape)
        if model == "tiada_cnn":
            return _tiada_cnn(shape, outputs, width or 32, norm or "batch")
        return _initialize(_cnn(shape, outputs, width or 16, norm))
    if model == "linear":
        if norm not in (None, "none"):
            raise OptionError("norm does not apply to the linear model")
        network: nn.Module = nn.Sequential(nn.Flatten(), nn.Linear(math.prod(shape), outputs))
    else:
        network = _torchvision(model, shape, outputs, norm)
    if width is not None:
        raise OptionError(f"width applies to {', '.join(MAX_WIDTH)}, and not to {model}")
    return network


def _mlp(sizes: list[int], outputs: int, norm: str | None) -> nn.Sequential:
    layers: list[nn.Module] = [nn.Flatten()]
    for size, width in itertools.pairwise(sizes):
        layers += [nn.Linear(size, width), _norm_layer(norm, width, nn.BatchNorm1d), nn.ELU()]
    return nn.Sequential(*layers, nn.Linear(sizes[-1], outputs))


def _cnn(shape: Sequence[int], outputs: int, width: int, norm: str | None) -> nn.Sequential:
    """Cheap by its strides: the first leaves about 9×9 positions, the second half of that."""
    channels, *sides = shape
    stride = min(max(min(sides) // 9, 1), 4)
    sides = [math.ceil(side // stride / 2) for side in sides]
    padding = 0 if min(sides) >= 3 else 1
    convolutions = [
        nn.Conv2d(channels, width, stride + 2, stride, 1),
        nn.Conv2d(width, 2 * width, 3, 2, 1),
        nn.Conv2d(2 * width, 2 * width, 3, 1, padding),
    ]
    layers: list[nn.Module] = []
    for layer in convolutions:
        layers += [layer, _norm_layer(norm, layer.out_channels, nn.BatchNorm2d), nn.ELU()]
    features = 2 * width * math.prod(side + 2 * padding - 2 for side in sides)
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(features, outputs))


def _tiada_cnn(shape: Sequence[int], outputs: int, width: int, norm: str) -> nn.Sequential:
    """The paper's network for robust training, which is TiAda's: 286,378 parameters on MNIST."""
    channels, *sides = shape
    if min(sides) < 24:
        raise OptionError(f"model tiada_cnn needs images of 24×24 pixels or more, not {sides}")
    layers: list[nn.Module] = []
    for filters, kernel, pool in ((width, 8, 1), (2 * width, 6, 2), (4 * width, 5, 2)):
        layers += [nn.Conv2d(channels, filters, kernel), _norm_layer(norm, filters, nn.BatchNorm2d)]
        layers += [nn.ELU(), nn.MaxPool2d(pool)][:pool]
        channels, sides = filters, [(side - kernel + 1) // pool for side in sides]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(channels * math.prod(sides), outputs))


def _norm_layer(norm: str | None, channels: int, batch_norm: type[nn.Module]) -> nn.Module:
    if norm == "batch":
        return batch_norm(channels)
    # One group suits any channel count, and the identity keeps the layers' numbers the same.
    return nn.GroupNorm(1, channels) if norm == "group" else nn.Identity()


def _initialize(network: nn.Sequential) -> nn.Sequential:
    """He initialisation: torch's default shrinks the signal, which stalls plain gradient steps."""
    for layer in list(network)[:-1]:
        if isinstance(layer, nn.Linear | nn.Conv2d) and layer.bias is not None:
            nn.init.kaiming_normal_(layer.weight)
            nn.init.zeros_(layer.bias)
    return network


def _torchvision(model: str, shape: Sequence[int], outputs: int, norm: str | None) -> nn.Module:
    from torchvision import models

    names = [*OURS, *models.list_models(module=models)]
    if model not in names:
        hint = suggest(model, names).partition("choose from")[0]
        raise OptionError(
            f"model cannot be {model!r}; {hint}choose from {', '.join(OURS)}, torchvision's names, "
            "timm/NAME, or a transformers model as OWNER/NAME or a folder"
        )
    _require_images(model, shape)
    # These two would return a tuple of logits in training.
    has_side_heads = model in ("googlenet", "inception_v3")
    options = {"aux_logits": False, "init_weights": True} if has_side_heads else {}
    network = models.get_model(model, num_classes=outputs, **options)
    if shape[0] != 3:
        _set_input_channels(network, shape[0])
    if norm in ("none", "group"):
        for name, layer in list(network.named_modules()):
            if isinstance(layer, nn.BatchNorm2d):
                network.set_submodule(name, _norm_layer(norm, layer.num_features, nn.BatchNorm2d))
    try:
        with torch.no_grad():
            network.eval()(torch.zeros(1, *shape))
    except (RuntimeError, AssertionError) as error:
        raise OptionError(
            f"model {model} cannot take inputs of shape {tuple(shape)}: {error}"
        ) from error
    return network.train()


def _set_input_channels(network: nn.Module, channels: int) -> None:
    first = next(layer for layer in network.modules() if isinstance(layer, nn.Conv2d))
    first.in_channels = channels
    first.weight = nn.Parameter(torch.empty(first.out_channels, channels, *first.kernel_size))
    first.reset_parameters()


def _require_images(model: str, shape: Sequence[int]) -> None:
    if len(shape) != 3:
        raise OptionError(
            f"model {model} needs images (channels, height, width), not inputs of shape "
            f"{tuple(shape)}; choose linear or mlp"
        )
