"""Models from torchvision, timm and transformers, with a new head and their own preprocessing."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import nn

from dminimax.errors import DminimaxError, OptionError, first_line, require_one_of, requiring
from dminimax.problem import in_eval_mode
from dminimax.problems.network import TARGET, Network, last_linear


def load(
    model: Any,
    shape: tuple[int, ...],
    outputs: list[str],
    pad_token_id: int | None,
    *,
    is_path: bool,
    pretrained: bool,
) -> Network:
    if isinstance(model, nn.Module):
        if not hasattr(model, "base_model_prefix"):
            return Network(model, last_linear(model))
        if pad_token_id is not None:
            _set_padding(model.config, pad_token_id)
        return Network(model, _beside_base(model), pads_left=_reads_last_place(model.config))
    if is_path and not model.startswith("timm/"):
        return _transformers(
            str(Path(model).expanduser()), shape, outputs, pad_token_id, pretrained
        )
    if len(shape) != 3:
        raise OptionError(f"model {model} needs images, not inputs of shape {shape}")
    return _timm(model, outputs, pretrained) if is_path else _torchvision(model, len(outputs))


def load_causal(model: Any, length: int, *, pretrained: bool) -> Network:
    """For texts of up to `length` tokens."""
    if isinstance(model, str):
        with requiring("transformers"):
            import transformers

        name, kind = str(Path(model).expanduser()), transformers.AutoModelForCausalLM
        with _loading(name), _quiet(transformers.utils.logging):
            config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
            module = kind.from_pretrained(name) if pretrained else kind.from_config(config)
    elif not hasattr(module := model, "get_output_embeddings"):
        raise OptionError("model must name a transformers model, or build a causal one")
    if length > (most := getattr(module.config, "max_position_embeddings", length)):
        raise OptionError(f"model reads at most {most:,} tokens; set data.max_length={most}")
    # An encoder would learn to copy the next token, and show a perplexity of 1.
    with in_eval_mode(module), torch.no_grad():
        logits = module(input_ids=torch.tensor([[1, 2], [1, 3]])).logits[:, 0].float()
    if (logits[0] - logits[1]).abs().max() > 1e-4 * logits[0].abs().max():
        raise OptionError("model sees the tokens ahead of it, so it is no causal language model")
    return Network(module, [], generates=True, is_published=pretrained and isinstance(model, str))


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
    size, normalisation = (steps.crop_size[0],) * 2, (steps.mean, steps.std)
    return Network(module, heads, size, normalisation, wants_colour=True, is_published=True)


def _timm(name: str, outputs: list[str], pretrained: bool) -> Network:
    with requiring("timm"):
        import timm

    def create(**options: Any) -> Any:
        with _loading(name):
            return timm.create_model(name.removeprefix("timm/"), pretrained=pretrained, **options)

    module = create(num_classes=len(outputs))
    config = module.pretrained_cfg
    heads = config["classifier"]
    network = Network(module, [heads] if isinstance(heads, str) else [*heads], wants_colour=True)
    if pretrained:
        network.size, network.is_published = tuple(config["input_size"][-2:]), True
        network.normalisation = config["mean"], config["std"]
        names = config.get("label_names") or []
        _match_classes(module, outputs, names, create)
        network.unit_offset = 0.0 if names == outputs == [TARGET] else None
    return network


def _transformers(
    name: str, shape: tuple[int, ...], outputs: list[str], pad: int | None, pretrained: bool
) -> Network:
    with requiring("transformers"):
        import transformers

    sees_images = len(shape) == 3
    kind = getattr(
        transformers, f"AutoModelFor{'Image' if sees_images else 'Sequence'}Classification"
    )

    def quietly(load: Callable[..., Any], **options: Any) -> Any:
        with _loading(name), _quiet(transformers.utils.logging):
            return load(name, **options)

    config = quietly(transformers.AutoConfig.from_pretrained, trust_remote_code=False)
    names = [label for _, label in sorted(config.id2label.items())]
    gives_units = config.problem_type == "regression" and len(names) == 1 and outputs == [TARGET]
    config.id2label, config.problem_type = dict(enumerate(outputs)), None
    config.label2id = {label: place for place, label in enumerate(outputs)}
    if not sees_images:
        _set_padding(config, pad)
    if pretrained:
        options = {"config": config, "ignore_mismatched_sizes": True, "output_loading_info": True}
        module, report = quietly(kind.from_pretrained, **options)
    else:
        with _loading(name):
            module = kind.from_config(config)
    network = Network(module, _beside_base(module), wants_colour=sees_images)
    network.reads_text, network.pads_left = not sees_images, _reads_last_place(config)
    if not pretrained:
        return network
    new = {key.rpartition(".")[0] for key in report["missing_keys"]}  # such as an absent pooler
    network.heads += sorted(each for each in new if each.partition(".")[0] not in network.heads)
    network.is_published = True
    if not new.intersection(last_linear(module)):
        _match_classes(module, outputs, names, lambda: quietly(kind.from_pretrained))
        network.unit_offset = getattr(config, "output_offset", 0.0) if gives_units else None
    if sees_images:
        _follow_processor(network, quietly(transformers.AutoImageProcessor.from_pretrained), shape)
    return network


def _set_padding(config: Any, pad: int | None) -> None:
    """A decoder's head finds a text's last token by this id, and not by the attention mask."""
    text = config.get_text_config()
    if pad is None and (pad := getattr(text, "pad_token_id", None)) is None:
        ends: Any = getattr(text, "eos_token_id", None)
        pad = ends[0] if isinstance(ends, list) else ends
    if pad is not None and pad >= getattr(text, "vocab_size", pad + 1):
        raise OptionError(
            f"model has {text.vocab_size:,} tokens, so none for the tokenizer's pad token, {pad:,}"
        )
    config.pad_token_id = text.pad_token_id = pad


def _reads_last_place(config: Any) -> bool:
    """As XLNet does, whatever token is there."""
    return getattr(config, "summary_type", None) == "last"


@torch.no_grad()
def _match_classes(
    module: Any, ours: list[str], theirs: Sequence[str], published: Callable[[], Any]
) -> None:
    """Give each class the row of the trained head that has its name."""
    places = {str(name).casefold(): place for place, name in enumerate(theirs)}
    places |= {str(name): place for place, name in enumerate(theirs)}
    found = {row: places.get(name, places.get(name.casefold())) for row, name in enumerate(ours)}
    rows = {row: place for row, place in found.items() if place is not None}
    # One name among a thousand is chance.
    if not last_linear(module) or len(rows) < 2 - (len(ours) == len(theirs)):
        return
    head = trained = module.get_submodule(name := last_linear(module)[0])
    if len(ours) != len(theirs):
        trained = published().get_submodule(name)
    values = {key: each[list(rows.values())] for key, each in trained.named_parameters()}
    if len(rows) < len(ours):
        head.reset_parameters()
    for key, parameter in head.named_parameters():
        parameter[list(rows)] = values[key]


def _follow_processor(network: Network, processor: Any, shape: tuple[int, ...]) -> None:
    """Its switches are many, and differ by class, so see what it makes of plain colours."""
    images = [Image.new("RGB", (shape[2], shape[1]), each) for each in ("black", "white", "red")]
    pixels = processor(images, return_tensors="pt")["pixel_values"].double()
    height, width = pixels.shape[-2:]
    black, white, red = pixels[:, :, height // 2, width // 2]
    network.size, network.is_bgr = (height, width), bool((red - black).abs().argmax() == 2)
    network.normalisation = (-black / (white - black)).tolist(), (1 / (white - black)).tolist()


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
