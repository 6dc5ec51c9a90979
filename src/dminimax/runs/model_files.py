"""Files of weights: a run's model.pt and best.pt, and the state dicts that are exported.

What the weights mean travels in the metadata of x's state dict, which `load_state_dict` ignores.
"""

import json
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor

from dminimax.encoding import Encoding
from dminimax.errors import DminimaxError, first_line
from dminimax.files.storage import deserialize, read_whole
from dminimax.reporting.run_folder import SITES, RunFolder, read_run
from dminimax.runs.lock import has_begun

Players = dict[str, dict[str, Tensor]]
"""{"x": state_dict, "y": state_dict}. A bare parameter has the one key "value"."""
BEST_FILE, LAST_FILE = "best.pt", "model.pt"
_KEY = ".meaning"  # the other keys are names of submodules


@dataclass(frozen=True)
class SavedModel:
    """`published` has the norms of x's weights that are left out, since its name gives them."""

    origin: object
    players: Players
    encoding: Encoding | None = None
    published: dict[str, float] = field(default_factory=dict)

    def metadata(self) -> dict[str, str]:
        meaning = {"encoding": self.encoding and self.encoding.plain(), "published": self.published}
        return {_KEY: json.dumps(meaning)}

    def content(self) -> Players:
        x: Any = OrderedDict(self.players["x"])
        x._metadata = {_KEY: self.metadata()}
        return {**self.players, "x": x}


def local_file(run: Path, node: object) -> Path:
    return run / SITES / f"node-{node}.pt"


def model_file(run: Path, which: str | None = None, node: int | None = None) -> Path:
    """`which` is "best", "last" or a node's "local". By default it is the best, if there is one."""
    if which == "local":
        found = sorted(run.glob(f"{SITES}/{local_file(run, '*').name}"))
        if not found:
            raise DminimaxError(f"{run} has no local model; a run with fine_tune makes one")
        if len(chosen := [f for f in found if node is None or f == local_file(run, node)]) != 1:
            numbers = ", ".join(file.stem.removeprefix("node-") for file in found)
            raise DminimaxError(f"{run} has the local models of nodes {numbers}; add node=NUMBER")
        return chosen[0]
    is_best = which == "best" or (which is None and (run / BEST_FILE).exists())
    file = run / (BEST_FILE if is_best else LAST_FILE)
    if not file.is_file():
        cause = "it ran without best" if is_best else "it is no run, or has no checkpoint yet"
        raise DminimaxError(f"{run} has no {file.name}: {cause}")
    return file


def read_model(file: Path) -> SavedModel:
    """A file with one state dict holds x."""
    if file.suffix != ".safetensors":
        model = as_model(deserialize(read_whole(file), file), file)
    else:
        from safetensors import SafetensorError, safe_open
        from safetensors.torch import load

        try:
            state = load(read_whole(file))
            model = _described({"x": state}, safe_open(file, "pt").metadata() or {}, file)
        except SafetensorError as error:
            raise DminimaxError(f"{file} is damaged: {first_line(error)}") from error
    if model.encoding is None and file.stem in ("model", "best", "x") and has_begun(file.parent):
        return SavedModel(file, model.players, encoding_of(read_run(file.parent)))
    return model


def as_model(loaded: Any, origin: object) -> SavedModel:
    loaded = loaded if isinstance(loaded, Mapping) else {}
    if not isinstance(loaded.get("x"), Mapping):
        if not any(isinstance(each, Tensor) for each in loaded.values()):
            raise DminimaxError(f"{origin} holds no state dict")
        loaded = {"x": loaded}
    return _described(dict(loaded), getattr(loaded["x"], "_metadata", {}).get(_KEY, {}), origin)


def encoding_of(run: RunFolder) -> Encoding | None:
    """None for a run without data."""
    manifest, file = run.manifest, run.folder / "run.json"
    if manifest.get("class_names") is None:
        return None
    with run.reading("run.json", "its data"):
        return Encoding.read(manifest.get("encoding") or _from_format_1(run), file)


def _described(players: Players, metadata: Mapping[str, str], origin: object) -> SavedModel:
    try:
        meaning = json.loads(metadata.get(_KEY, '{"encoding": null, "published": {}}'))
        encoding = meaning["encoding"] and Encoding.read(meaning["encoding"], origin)
        return SavedModel(origin, players, encoding, dict(meaning["published"]))
    except (json.JSONDecodeError, KeyError, TypeError) as error:
        raise DminimaxError(f"{origin} is damaged: its metadata cannot be read") from error


def _from_format_1(run: RunFolder) -> dict[str, Any]:
    """It had the parts in several places. In the earliest runs, every column held numbers."""
    data, table = run.manifest.get("data") or {}, run.manifest.get("standardisation")
    facts, source = data.get("facts", {}), run.config.get("data", {})
    target, is_text = facts.get("target_scaling"), source.get("text") and source.get("tokenizer")
    return {
        "shape": facts.get("shape"),
        "bounded": facts.get("bounded", False),
        "class_names": run.manifest["class_names"],
        "group_names": data.get("group_names"),
        "span": data.get("span"),
        "standardisation": table and {"columns": dict.fromkeys(table["features"])} | table,
        "text": {"column": str(source["text"])} if is_text else None,
        "label": str(source["label"]) if "label" in source else None,
        "target": target,
        "output": target and (target["scale"], target["mean"]),
        "has_first_split": True,
    }
