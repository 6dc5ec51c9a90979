"""Writing a run's model as a state dict, as a folder that its own library opens, or as ONNX."""

import shutil
import tempfile
from pathlib import Path

import torch

from dminimax.errors import DminimaxError
from dminimax.files.storage import serialize, write_whole, writing
from dminimax.runs.model_files import BEST_FILE, SavedModel
from dminimax.trained.library_folders import write_folder
from dminimax.trained.model import TrainedModel
from dminimax.training.weights import plain_players

_FOLDERS = ("pretrained", "peft")


def export(model: TrainedModel, player: str, form: str | None, out: str | None) -> None:
    run, suffix = model.run, Path(str(out)).suffix.removeprefix(".")
    if not model.saved.players.get(player):
        raise DminimaxError(f"{model.file} holds no player {player}")
    form = form or (suffix if suffix in ("safetensors", "onnx") else "pt")
    if player != "x" and form == "onnx":
        raise DminimaxError("only x gives answers, so only x can be written as ONNX")
    target = Path(out or run.folder / (form if form in _FOLDERS else f"{player}.{form}"))
    if (target := target.expanduser()).exists() and out is not None:
        raise DminimaxError(f"{target} exists already; remove it, or choose another --out")
    if form in _FOLDERS:
        notes = _write_folder(model, player, form, target)
    elif form == "onnx":
        from dminimax.trained.onnx_graph import as_onnx

        content, notes = as_onnx(model)
        write_whole(target, content)
    else:
        notes = _write_state(model, player, form, target)
    if run.summary is None:
        notes.append("The run has not finished: this is the model of its last checkpoint.")
    source = ", from the best model" * (model.file.name == BEST_FILE)
    print(f"Exported {player} to {target}{source}", *notes, sep="\n")


def _write_state(model: TrainedModel, player: str, form: str, target: Path) -> list[str]:
    state, encoding = model.saved.players[player], model.saved.encoding if player == "x" else None
    if player == "x" and model.saved.published:
        with model.rebuilt() as problem:
            state = plain_players(problem)["x"]
    whole = SavedModel(target, {"x": state}, encoding)
    if form == "pt":
        write_whole(target, serialize(whole.content()["x"]))
    else:
        from safetensors.torch import save

        tensors = {k: v.contiguous().clone() for k, v in state.items() if torch.is_tensor(v)}
        write_whole(target, save(tensors, metadata={"format": "pt"} | whole.metadata()))
    notes = []
    if encoding and encoding.standardisation:
        notes.append(f"Inputs are (value - mean) / scale; see {model.run.folder / 'run.json'}.")
    if encoding and encoding.output:
        line = f"{encoding.output[1]!r} + {encoding.output[0]!r} * output"
        meaning = "prediction" if encoding.target else "log-odds of a positive"
        notes.append(f"For a built-in problem, the {meaning} is {line}.")
    return notes


def _write_folder(model: TrainedModel, player: str, form: str, target: Path) -> list[str]:
    with writing(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".export-") as scratch:
            notes = write_folder(model, player, form, folder := Path(scratch, "model"), target)
            if target.is_dir() and not target.is_symlink():  # an earlier export of this run
                shutil.rmtree(target)
            folder.replace(target)
    return notes
