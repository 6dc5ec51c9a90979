"""LoRA adapters that count wherever their layer does."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from torch import Tensor, nn

from dminimax.errors import OptionError, first_line, requiring
from dminimax.problems.network import Network

_PLAIN = ("Linear", "Conv1D", "Conv2d")  # Conv1D is GPT-2's linear layer


def adapt(
    network: Network, backbone: dict[str, nn.Module], rank: int, targets: list[str] | str | None
) -> None:
    with requiring("peft"):
        import peft

    if targets is None:
        targets = [
            name
            for name, layer in backbone.items()
            if type(layer).__name__ in _PLAIN and getattr(layer, "groups", 1) == 1
            if not (network.generates and layer is network.module.get_output_embeddings())
        ]
    config = peft.LoraConfig(
        r=rank,
        lora_alpha=2 * rank,
        target_modules=[targets] if isinstance(targets, str) else list(targets),
        fan_in_fan_out=any(type(layer).__name__ == "Conv1D" for layer in backbone.values()),
        modules_to_save=list(network.heads) or None,
        task_type="CAUSAL_LM" if network.generates else "SEQ_CLS" if network.reads_text else None,
    )
    try:
        network.module = peft.get_peft_model(network.module, config)
    except ValueError as error:
        raise OptionError(f"lora cannot adapt this model: {first_line(error)}") from error
    for name, layer in _adapted(network.module):
        if isinstance(layer.get_base_layer(), nn.MultiheadAttention):
            raise OptionError(
                f"lora_targets names {name}, whose adapter torch's attention may bypass; name the "
                "linear layers, such as out_proj"
            )
        layer.__class__ = _with_adapted_weight(layer.__class__)


def as_peft_has_them(module: nn.Module) -> None:
    for _, layer in _adapted(module):
        layer.__class__ = type(layer).__base__


def _adapted(module: Any) -> Iterator[tuple[str, Any]]:
    layers = module.get_base_model().named_modules()
    return ((name, layer) for name, layer in layers if hasattr(layer, "lora_A"))


@cache
def _with_adapted_weight(kind: type) -> type:
    """Some layers read a child's weight and never call it, as torch's encoder layer does."""

    def weight(layer: Any) -> Tensor:
        return layer.get_base_layer().weight + layer.get_delta_weight("default")

    return type(kind.__name__, (kind,), {"weight": property(weight)})
