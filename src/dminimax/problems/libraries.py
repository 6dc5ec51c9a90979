"""Models from torchvision, timm and transformers, with a new head and their own preprocessing."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor, nn
from torch.nn.functional import interpolate

from dminimax.errors import DminimaxError, OptionError, first_line, require_one_of, requiring


@dataclass
class Network:
    module: Any
    heads: list[str]
    """The submodules that are new, and so train even when the rest is frozen."""
    side: int | None = None
    normalisation: tuple[Sequence[float], Sequence[float]] | None = None
    wants_colour: bool = False
    reads_text: bool = False
    is_ours: bool = False
    is_frozen: bool = False

    def prepare(self, images: Tensor) -> Tensor:
        if self.side is not None and images.shape[2:] != (self.side, self.side):
            shrinks = min(images.shape[2:]) > self.side
            images = interpolate(images, self.side, mode="bilinear", antialias=shrinks)
        if self.wants_colour and images.shape[1] == 1:
            images = images.expand(-1, 3, -1, -1)
        if self.normalisation is not None:
            mean, deviation = (
                images.new_tensor(each)[:, None, None] for each in self.normalisation
            )
            images = (images - mean) / deviation
        return images


def load(
    model: Any, shape: tuple[int, ...], outputs: list[str], is_path: bool, pretrained: bool
) -> Network:
    if isinstance(model, nn.Module):
        is_transformers = hasattr(model, "base_model_prefix")
        return Network(model, _beside_base(model) if is_transformers else last_linear(model))
    if is_path and not model.startswith("timm/"):
        return _transformers(str(Path(model).expanduser()), len(shape) == 3, outputs, pretrained)
    if len(shape) != 3:
        raise OptionError(f"model {model} needs images, not inputs of shape {shape}")
    if is_path:
        return _timm(model, len(outputs), pretrained)
    return _torchvision(model, len(outputs))


def last_linear(module: nn.Module) -> list[str]:
    return [name for name, layer in module.named_modules() if isinstance(layer, nn.Linear)][-1:]


def _torchvision(name: str, outputs: int) -> Network:
    from torchvision import models

    require_one_of("model", name, models.list_models(module=models))
    weights = models.get_model_weights(name).DEFAULT
    with _loading(name):
        module = models.get_model(name, weights=weights, progress=False)
    if getattr(module, "aux_logits", False):  # it would return a tuple in training
        module.aux_logits, module.AuxLogits = False, None
    if not (heads := last_linear(module)):
        raise OptionError(f"model {name} has no linear head to replace; choose another")
    module.set_submodule(heads[0], nn.Linear(module.get_submodule(heads[0]).in_features, outputs))
    steps = weights.transforms()
    return Network(module, heads, steps.crop_size[0], (steps.mean, steps.std), wants_colour=True)


def _timm(name: str, outputs: int, pretrained: bool) -> Network:
    with requiring("timm"):
        import timm

    with _loading(name):
        module: Any = timm.create_model(
            name.removeprefix("timm/"), pretrained=pretrained, num_classes=outputs
        )
    config = module.pretrained_cfg
    heads = config["classifier"]
    network = Network(module, [heads] if isinstance(heads, str) else [*heads], wants_colour=True)
    if pretrained:
        network.side = config["input_size"][-1]
        network.normalisation = config["mean"], config["std"]
    return network


def _transformers(name: str, sees_images: bool, outputs: list[str], pretrained: bool) -> Network:
    with requiring("transformers"):
        import transformers

    kind = getattr(
        transformers, f"AutoModelFor{'Image' if sees_images else 'Sequence'}Classification"
    )
    labels = {
        "id2label": dict(enumerate(outputs)),
        "label2id": {n: i for i, n in enumerate(outputs)},
    }
    with _loading(name), _quiet(transformers.utils.logging):
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False, **labels)
        if not sees_images and getattr(config, "pad_token_id", None) is None:
            config.pad_token_id = config.eos_token_id  # as the tokenizer gets
        if not pretrained:
            module = kind.from_config(config)
            return Network(module, _beside_base(module), None, None, sees_images, not sees_images)
        module, report = kind.from_pretrained(
            name, config=config, ignore_mismatched_sizes=True, output_loading_info=True
        )
        processor = sees_images and transformers.AutoImageProcessor.from_pretrained(name)
    heads = _beside_base(module)
    new = {key.rpartition(".")[0] for key in report["missing_keys"]}  # such as an absent pooler
    heads += sorted(layer for layer in new if layer.partition(".")[0] not in heads)
    if not processor:
        return Network(module, heads, reads_text=True)
    size = getattr(processor, "crop_size", None) or processor.size
    side = dict(size).get("height") or dict(size).get("shortest_edge")
    normalisation = processor.image_mean, processor.image_std
    return Network(module, heads, side, normalisation, wants_colour=True)


def _beside_base(module: Any) -> list[str]:
    children = ((name, layer) for name, layer in module.named_children() if any(layer.state_dict()))
    return [name for name, layer in children if layer is not module.base_model]


@contextmanager
def _loading(name: str) -> Iterator[None]:
    try:
        yield
    except DminimaxError:
        raise
    except Exception as error:  # the libraries and their hubs' clients raise many kinds
        raise OptionError(
            f"model {name} cannot be downloaded or loaded: {first_line(error)}. Check its name, "
            "and that this host reaches its hub or has it in the cache"
        ) from error


@contextmanager
def _quiet(logging: Any) -> Iterator[None]:
    """Every process would report that the head is new."""
    level = logging.get_verbosity()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
