"""A model as transformers, timm or peft saves it, with all that it needs to give our answers."""

import json
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from dminimax.data.tokens import load_tokenizer
from dminimax.encoding import Encoding
from dminimax.errors import DminimaxError
from dminimax.problems import AUC
from dminimax.problems.adapters import as_peft_has_them
from dminimax.problems.network import TARGET, Network
from dminimax.problems.supervised import Supervised
from dminimax.trained.model import TrainedModel
from dminimax.training.weights import UNUSED_HEAD

_BILINEAR, _BICUBIC = 2, 3  # as PIL numbers them


def write_folder(
    model: TrainedModel, player: str, form: str, folder: Path, target: Path
) -> list[str]:
    """Into `folder`, which will be moved to `target`. Returns what the user must know."""
    with model.rebuilt() as problem, torch.no_grad():
        module = getattr(problem.eval(), player)
        has_adapter = hasattr(module, "merge_and_unload")
        if form == "peft" and not has_adapter:
            raise DminimaxError(f"{player} has no LoRA adapter; choose --format pretrained")
        if not any(hasattr(module, mark) for mark in ("save_pretrained", "pretrained_cfg")):
            raise DminimaxError(f"{player} is no transformers or timm model; choose onnx or pt")
        if form == "peft":
            _require_published_base(model, player, module)
        notes, network, encoding = [], None, model.saved.encoding
        if isinstance(problem, Supervised) and encoding:
            network = problem.network
            notes = _settle(problem, encoding, keeps_adapter=form == "peft")
            module = network.module
        elif has_adapter and form != "peft":
            module = module.merge_and_unload()
        if hasattr(module, "save_pretrained"):
            module.save_pretrained(folder)
        else:
            from timm.models._hub import save_for_hf

            names = {"label_names": module.pretrained_cfg.pop("label_names", None)}
            save_for_hf(module, str(folder), model_config=names, safe_serialization=True)
        if encoding is not None:
            _write_preprocessing(model, module, network, encoding, folder)
        if form == "peft" and network and network.reads_text:
            notes += _give_base_its_padding(module, folder, target)
    return notes


def example_inputs(problem: Supervised, encoding: Encoding) -> Any:
    """A batch of two that any model of this data takes."""
    if encoding.text or problem.network.reads_text:
        ids = torch.arange(2 * min(4, problem.shape[0])).view(2, -1) % 3 + 1
        return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    values = torch.rand(2, *problem.shape)
    return values if problem.embedding is None else values.round().long()


def _require_published_base(model: TrainedModel, player: str, module: Any) -> None:
    with model.rebuilt(untrained=True) as fresh:
        published = getattr(fresh, player).state_dict()
    trains = {name for name, parameter in module.named_parameters() if parameter.requires_grad}
    frozen = {k: v for k, v in module.state_dict().items() if k not in trains}
    heads = (".modules_to_save.", UNUSED_HEAD)
    if model.config["problem"].get("pretrained") is False or any(
        not torch.equal(value, published[name]) and not any(part in name for part in heads)
        for name, value in frozen.items()
    ):
        raise DminimaxError(
            "the frozen weights are not the published ones, so an adapter alone would give other "
            "results; choose --format pretrained"
        )


def _settle(problem: Supervised, encoding: Encoding, *, keeps_adapter: bool) -> list[str]:
    """Make the module as its library has it, with a head that gives the answer's own units."""
    network, inputs = problem.network, example_inputs(problem, encoding)
    factor, offset = problem.output or (1.0, 0.0)
    expected = problem.predict(inputs)
    for name in [name for name, own in problem.x.named_parameters(recurse=False) if own.ndim == 0]:
        delattr(problem.x, name)  # the two numbers of `auc`
    if hasattr(problem.x, "merge_and_unload"):
        as_peft_has_them(problem.x)
        if not keeps_adapter:
            problem.x = network.module = problem.x.merge_and_unload()
        elif not _agree(problem.predict(inputs), expected):
            raise DminimaxError(
                "under peft this model would bypass some adapters; choose --format pretrained"
            )
    left = network.rescale_head(factor, offset) if problem.output and network.head else 0.0
    if not _agree(problem.predict(inputs), factor * expected + (offset - left), abs(factor)):
        raise DminimaxError("this model's head cannot be made to give the answers; choose onnx")
    names = [TARGET] if encoding.target else encoding.class_names
    names = encoding.sides()[1:] if isinstance(problem, AUC) and encoding.positive else names
    _describe(network, problem.shape, names if len(names) == expected.shape[1] else ["score"], left)
    return [f"The model's head has no bias, so add {left!r} to its output."] * bool(left)


def _agree(found: Tensor, expected: Tensor, unit: float = 1.0) -> bool:
    return torch.allclose(found, expected, rtol=1e-3, atol=1e-3 * unit)


def _describe(network: Network, shape: tuple[int, ...], names: list[str], offset: float) -> None:
    if config := getattr(network.module, "pretrained_cfg", None):
        size, (mean, deviation), is_cropped, resample = _geometry(network, shape)
        for key in [key for key in config if key.startswith(("test_", "label_"))]:
            del config[key]
        config |= {"input_size": (3, *size), "mean": mean, "std": deviation, "label_names": names}
        config |= {"crop_pct": 1.0, "crop_mode": "center" if is_cropped else "squash"}
        config["interpolation"] = "bicubic" if resample == _BICUBIC else "bilinear"
        return
    config = network.module.config
    config.id2label, config.label2id = dict(enumerate(names)), {n: i for i, n in enumerate(names)}
    single = "regression" if names == [TARGET] else "multi_label_classification"
    config.problem_type = single if len(names) == 1 else "single_label_classification"
    config.output_offset = offset


def _geometry(network: Network, shape: tuple[int, ...]) -> tuple[tuple[int, ...], Any, bool, int]:
    """Files are scaled and cropped to the data's size, and that is scaled to the model's."""
    size = network.size or shape[1:]
    normalisation = network.normalisation or ([0.0] * 3, [1.0] * 3)
    is_square = len({*size}) == len({*shape[1:]}) == 1
    return size, normalisation, is_square, _BICUBIC if size == shape[1:] else _BILINEAR


def _write_preprocessing(
    model: TrainedModel, module: Any, network: Network | None, encoding: Encoding, folder: Path
) -> None:
    (folder / "encoding.json").write_text(json.dumps(encoding.plain(), indent=2))
    if name := model.run.config.get("data", {}).get("tokenizer"):
        tokenizer = load_tokenizer(str(name))
        tokenizer.padding_side = "left" if network and network.pads_left else "right"
        tokenizer.init_kwargs["padding_side"] = tokenizer.padding_side
        tokenizer.model_max_length = (encoding.shape or [tokenizer.model_max_length])[0]
        tokenizer.save_pretrained(folder)
    shape = encoding.shape if encoding.reads_images else None
    if network and shape and hasattr(module, "base_model_prefix"):
        (height, width), (mean, deviation), is_cropped, resample = _geometry(network, shape)
        whole = {"height": height, "width": width}
        processor = {  # these two classes have every switch that is needed
            "image_processor_type": f"{'MobileViT' if network.is_bgr else 'Bit'}ImageProcessor",
            **dict.fromkeys(("do_resize", "do_rescale", "do_convert_rgb"), True),
            "size": {"shortest_edge": height} if is_cropped else whole,
            "resample": resample,
            "do_center_crop": is_cropped,
            "crop_size": whole,
            "rescale_factor": 1 / 255,
            "do_flip_channel_order": network.is_bgr,
            "do_normalize": not network.is_bgr,
            "image_mean": mean,
            "image_std": deviation,
        }
        (folder / "preprocessor_config.json").write_text(json.dumps(processor, indent=2))


def _give_base_its_padding(module: Any, folder: Path, target: Path) -> list[str]:
    """peft reads only the base's config, and with no pad token there a decoder takes no batch."""
    from transformers import AutoConfig
    from transformers.utils import cached_file

    file = folder / "adapter_config.json"
    adapter, pad = json.loads(file.read_text()), module.config.pad_token_id
    name = adapter["base_model_name_or_path"]
    source = Path(str(cached_file(name, "config.json"))).parent
    adapter["base_model_name_or_path"] = str(source.absolute()) if Path(name).is_dir() else name
    notes = []
    if getattr(AutoConfig.from_pretrained(name), "pad_token_id", None) != pad:
        module.config.save_pretrained(folder / "base")
        for weights in (*source.glob("model*.safetensors*"), *source.glob("pytorch_model*")):
            (folder / "base" / weights.name).symlink_to(weights.resolve())
        adapter["base_model_name_or_path"] = str(target.absolute() / "base")
        notes.append(
            f"{name} names no such pad token, so the adapter refers to {target / 'base'}, which "
            f"links to its weights. On another machine, load {name} with pad_token_id={pad}, and "
            "give it to PeftModel.from_pretrained."
        )
    file.write_text(json.dumps(adapter, indent=2))
    return notes
