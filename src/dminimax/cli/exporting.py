"""Writing a run's model as a state dict, or as a folder that its own library opens."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

import torch

from dminimax.cli import trained
from dminimax.data.tokens import load_tokenizer
from dminimax.errors import DminimaxError
from dminimax.reporting.run_folder import RunFolder, read_run
from dminimax.runs.storage import serialize, write_whole, writing
from dminimax.training.weights import BEST_FILE, load_players, model_file, read_players


def export(folder: str, player: str, form: str | None, model: str | None, out: str | None) -> None:
    run = read_run(folder)
    source = model_file(run.folder, model)
    if not (state := read_players(source).get(player)):
        raise DminimaxError(f"{source} holds no player {player}")
    form = form or ("safetensors" if str(out).endswith(".safetensors") else "pt")
    is_file = form in ("pt", "safetensors")
    target = Path(out or run.folder / (f"{player}.{form}" if is_file else form)).expanduser()
    if out is not None and target.exists():
        raise DminimaxError(f"{target} exists already; remove it, or choose another --out")
    if form == "pt":
        write_whole(target, serialize(state))
    elif form == "safetensors":
        from safetensors.torch import save

        tensors = {k: v.contiguous().clone() for k, v in state.items() if torch.is_tensor(v)}
        write_whole(target, save(tensors, metadata={"format": "pt"}))
    else:
        _write_folder(run, _restored(run, source, player, form), target)
    print(f"Exported {player} to {target}" + ", from the best model" * (source.name == BEST_FILE))
    if run.summary is None:
        print("The run has not finished: this is the model of its last checkpoint.")
    if run.manifest.get("standardisation"):
        print(f"Inputs are (value - mean) / scale; see {run.folder / 'run.json'}.")
    if scaling := trained.saved_facts(run).get("target_scaling"):
        print(f"A built-in problem predicts {scaling['mean']!r} + {scaling['scale']!r} * output.")


def _restored(run: RunFolder, source: Path, player: str, form: str) -> Any:
    """The player's module, merged with its adapter unless that is what is wanted."""
    config = trained.config_of(run, [], needs_data=False)
    problem = trained.untrained(config, trained.saved_facts(run))
    module = getattr(problem, player)
    has_adapter = hasattr(module, "merge_and_unload")
    if form == "peft" and not has_adapter:
        raise DminimaxError(f"{player} has no LoRA adapter; choose --format pretrained")
    if not any(hasattr(module, mark) for mark in ("save_pretrained", "pretrained_cfg")):
        raise DminimaxError(f"{player} is no transformers or timm model; choose safetensors or pt")
    trains = {name for name, parameter in module.named_parameters() if parameter.requires_grad}
    before = {
        name: value.clone() for name, value in module.state_dict().items() if name not in trains
    }
    load_players(problem, read_players(source), source)
    after = module.state_dict()
    differs = form == "peft" and any(
        not torch.equal(after[k], v) for k, v in before.items() if ".modules_to_save." not in k
    )
    if differs or (form == "peft" and config["problem"].get("pretrained") is False):
        raise DminimaxError(
            "the frozen weights are not the published ones, so an adapter alone would give other "
            "results; choose --format pretrained"
        )
    for name in [name for name, own in module.named_parameters(recurse=False) if own.ndim == 0]:
        delattr(module, name)  # the two numbers of `auc`
    return module.merge_and_unload() if has_adapter and form != "peft" else module


def _write_folder(run: RunFolder, module: Any, target: Path) -> None:
    with writing(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".export-") as scratch:
            folder = Path(scratch, "model")
            if hasattr(module, "save_pretrained"):
                module.save_pretrained(folder)
            else:
                from timm.models._hub import save_for_hf

                save_for_hf(module, str(folder), safe_serialization=True)
            if tokenizer := run.config.get("data", {}).get("tokenizer"):
                load_tokenizer(str(tokenizer)).save_pretrained(folder)
            if target.is_dir() and not target.is_symlink():  # an earlier export of this run
                shutil.rmtree(target)
            folder.replace(target)
