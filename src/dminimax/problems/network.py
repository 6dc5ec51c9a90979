"""A predictor's module, with what its library says of its inputs and its head."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

TARGET = "target"  # the name of a regressor's output


@dataclass
class Network:
    module: Any
    heads: list[str]
    """The submodules that are new, and so train even when the rest is frozen."""
    size: tuple[int, int] | None = None
    normalisation: tuple[Sequence[float], Sequence[float]] | None = None
    wants_colour: bool = False
    is_bgr: bool = False
    reads_text: bool = False
    generates: bool = False
    pads_left: bool = False
    is_ours: bool = False
    is_frozen: bool = False
    is_published: bool = False
    """Whether its name gives the same weights again."""
    unit_offset: float | None = None
    """Set if its head is trained already, and gives the target's units once this is added."""

    def prepare(self, images: Tensor) -> Tensor:
        if self.size is not None and images.shape[2:] != self.size:
            shrinks = min(images.shape[2:]) > max(self.size)
            images = interpolate(images, self.size, mode="bilinear", antialias=shrinks)
        if self.wants_colour and images.shape[1] == 1:
            images = images.expand(-1, 3, -1, -1)
        if self.is_bgr:
            images = images.flip(1)
        if self.normalisation is not None:
            mean, deviation = (
                images.new_tensor(each)[:, None, None] for each in self.normalisation
            )
            images = (images - mean) / deviation
        return images

    def align(self, tokens: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        if not self.pads_left or "attention_mask" not in tokens:
            return tokens
        mask = tokens["attention_mask"]
        order = (mask * mask.shape[1] + torch.arange(mask.shape[1], device=mask.device)).argsort()
        return {name: values.gather(1, order) for name, values in tokens.items()}

    @property
    def head(self) -> Any:
        """The last linear layer, or None."""
        return next(map(self.module.get_submodule, last_linear(self.module)), None)

    @torch.no_grad()
    def rescale_head(self, factor: float, offset: float) -> float:
        """Returns what is left of the offset, which a head with no bias cannot take."""
        self.head.weight.mul_(factor)
        if self.head.bias is None:
            return offset
        self.head.bias.mul_(factor).add_(offset)
        return 0.0


def last_linear(module: nn.Module) -> list[str]:
    return [name for name, layer in module.named_modules() if isinstance(layer, nn.Linear)][-1:]
