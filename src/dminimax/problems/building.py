"""Any network for a built-in problem: ours, a library's by name, or the user's own."""

from pathlib import Path
from typing import Annotated, Any, TypedDict

from pydantic import Field
from torch import nn

from dminimax.encoding import Encoding
from dminimax.errors import OptionError
from dminimax.problems import libraries
from dminimax.problems.adapters import adapt
from dminimax.problems.models import OURS, Norm, build_model
from dminimax.problems.network import Network, last_linear
from dminimax.settings.options import Count, Flag, checked


class ModelOptions(TypedDict, total=False):
    """Of every problem that trains a predictor. See `build_network` and `Supervised`."""

    model: str | nn.Module | None
    width: int | None
    norm: Norm | None
    pretrained: bool | None
    image_size: int | None
    freeze: bool
    lora: int | None
    lora_targets: list[str] | str | None
    data_encoding: Encoding | None
    l2: float
    training_rows: int


@checked
def build_network(
    shape: tuple[int, ...],
    outputs: list[str],
    bounded: bool,
    *,
    model: Any = None,
    width: int | None = None,
    norm: Norm | None = None,
    pretrained: Flag | None = None,
    image_size: Annotated[Count, Field(le=8192)] | None = None,
    freeze: Flag = False,
    lora: Annotated[Count, Field(le=4096)] | None = None,
    lora_targets: list[str] | str | None = None,
    data_encoding: Encoding | None = None,
) -> Network:
    """From inputs of `shape` to a number for each of the names in `outputs`.

    Args:
        model: one of ours or torchvision's, timm/NAME, a transformers name or folder, or a module.
        pretrained: by default true for timm and transformers, and false for torchvision.
        image_size: the side that images are scaled to; by default a pretrained model's own.
        freeze: train only the head.
        lora: the rank of adapters that train with the head, while all else is frozen.
        lora_targets: the layers to adapt; by default all linear and convolutional ones.
        data_encoding: given by the trainer.
    """
    if model is not None and not isinstance(model, str | nn.Module):
        raise OptionError(f"model must be a name or build a torch module, not {model!r}")
    if lora_targets is not None and lora is None:
        raise OptionError("lora_targets has no effect without lora")
    if freeze and lora is not None:
        raise OptionError("freeze has no effect beside lora, which freezes the backbone too")
    if image_size is not None and len(shape) != 3:
        raise OptionError(f"image_size has no effect on inputs of shape {shape}")
    is_ours = model in (None, *OURS)
    if pretrained is not None and (isinstance(model, nn.Module) or (is_ours and pretrained)):
        raise OptionError("pretrained needs a torchvision, timm or transformers model, by name")
    is_path = isinstance(model, str) and ("/" in model or (not is_ours and _is_saved(model)))
    if isinstance(model, nn.Module) or is_path or pretrained:
        for option in [key for key, value in (("width", width), ("norm", norm)) if value]:
            raise OptionError(f"{option} has no effect on this model, which is built elsewhere")
        pad = (
            data_encoding.text.get("pad_token_id") if data_encoding and data_encoding.text else None
        )
        network = libraries.load(
            model, shape, outputs, pad, is_path=is_path, pretrained=pretrained is not False
        )
    else:
        seen = shape if image_size is None else (shape[0], image_size, image_size)
        module = build_model(model, seen, len(outputs), width=width, norm=norm)
        network = Network(module, last_linear(module), is_ours=is_ours)
    network.size = (image_size, image_size) if image_size else network.size
    if not bounded:  # they have been normalised already
        network.normalisation = None
    if freeze or lora is not None:
        freeze_backbone(network, lora, lora_targets)
    return network


def _is_saved(name: str) -> bool:
    return Path(name, "config.json").is_file()


def freeze_backbone(network: Network, rank: int | None, targets: list[str] | str | None) -> None:
    module, heads = network.module.train(), network.heads
    if not heads and not network.generates:
        raise OptionError("model has no linear layer to keep training as its head")
    backbone = {
        name: layer
        for name, layer in module.named_modules()
        if not any(f"{name}.".startswith(f"{head}.") for head in heads)
    }
    for layer in backbone.values():
        for parameter in layer.parameters(recurse=False):
            parameter.requires_grad_(False)
        if isinstance(layer, nn.modules.batchnorm._BatchNorm):  # its statistics are frozen too
            layer.eval()
    network.is_frozen = True
    if rank is not None:
        adapt(network, backbone, rank, targets)
