"""Writing the run folder. Only rank 0 does."""

import json
import logging
import math
import os
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import yaml
from torch import Tensor

from dminimax.errors import DminimaxError
from dminimax.files.storage import deserialize, read_whole, serialize, write_whole, writing
from dminimax.reporting.run_folder import FORMAT, SITES, RunFolder, read_run
from dminimax.runs.lock import (
    Lock,
    check_same_run,
    has_begun,
    refuse_existing_run,
    refuse_foreign_files,
)
from dminimax.runs.wandb_mirror import WandbMirror

CENSUS_FILE = "census.pt"
_LOGS = ("metrics.jsonl", "nodes.jsonl")

_logger = logging.getLogger(__name__)


class Records:
    """Locks the folder from the start, and changes nothing in it until `begin`."""

    def __init__(self, out: Path, manifest: Mapping[str, Any], config: Mapping[str, Any]) -> None:
        self.last_row: dict[str, Any] = {}
        self.row_count = 0
        self._out, self._manifest, self._config = out, manifest, config
        self._resumes = config["resume"] == "auto"
        self._mirror: WandbMirror | None = None
        self._is_new = self._finished = False
        if self._resumes and has_begun(out):
            check_same_run(read_run(out).manifest.get("identity", {}), manifest["identity"], out)
        self._lock = Lock(out)

    def begin(self, step: int | None, row_count: int = 0) -> None:
        """Start the folder, or take it back to the checkpoint at `step`, which had so many rows."""
        out, config = self._out, self._config
        manifest = {"format": FORMAT, "id": uuid.uuid4().hex[:16], **self._manifest}
        if not self._resumes:
            refuse_existing_run(out)  # again, now that no other run can be starting here
        if has_begun(out):
            earlier = read_run(out)
            if step is None:
                _check_fresh_start(earlier)
            manifest["id"] = earlier.manifest.get("id", manifest["id"])
            self.rewind(-1 if step is None else step)
            if self.row_count < row_count:
                _logger.warning(
                    "%s has lost %d of its rows up to step %d, so its curves will have a gap",
                    *(out / _LOGS[0], row_count - self.row_count, step),
                )
        else:
            refuse_foreign_files(out)
            self._is_new = step is None
        write_whole(out / "run.json", json.dumps(manifest).encode())
        text = yaml.safe_dump(dict(config), sort_keys=False, allow_unicode=True)
        write_whole(out / "config.yaml", text.encode())
        if config["wandb"]["mode"] != "disabled":
            self._mirror = WandbMirror(out, manifest, config)

    def rewind(self, step: int) -> None:
        """Drop what was written after this step."""
        self._drop_rows_after(step)
        pictures = self._out.glob("samples/step-*.png")
        later = [path for path in pictures if path.name > f"step-{step:08d}.png"]
        for path in (self._out / "summary.json", *later, *self._out.glob(".*.partial")):
            path.unlink(missing_ok=True)

    def log(
        self, row: dict[str, float], per_node: Mapping[str, list[float]], *, is_final: bool
    ) -> None:
        """Of two rows of one step the first stays, unless the second is the run's last."""
        if self.last_row.get("step") == row["step"]:
            if not is_final:
                return
            row = row | {"loss": loss} if (loss := self.last_row.get("loss")) is not None else row
            self._drop_rows_after(int(row["step"]) - 1)  # its samples are saved already
        self._add_running_mean(row)
        self.row_count += 1
        self.last_row = {name: _finite_or_none(value) for name, value in row.items()}
        node_row = {name: [_short(value) for value in values] for name, values in per_node.items()}
        self._append("metrics.jsonl", self.last_row)
        self._append("nodes.jsonl", {"step": row["step"], **node_row})
        if self._mirror is not None:
            self._mirror.log(row, per_node)

    def log_members(self, row: Mapping[str, Any]) -> None:
        self._append("members.jsonl", row)

    def discard_sites(self) -> None:
        """Their tables and local models, once the shared model has moved on."""
        for path in self._out.glob(f"{SITES}/*-[0-9]*.*"):
            with writing(path):
                path.unlink()

    def sync(self) -> None:
        """Before a checkpoint, so that it never outlives the rows that lead up to it."""
        for path in (self._out / name for name in _LOGS):
            with writing(path), path.open("a") as file:
                os.fsync(file.fileno())

    def save_samples(self, step: int, images: Tensor) -> None:
        from torchvision.utils import save_image

        path = self._out / "samples" / f"step-{step:08d}.png"
        with writing(path):
            path.parent.mkdir(exist_ok=True)
            save_image(images, path)
        if self._mirror is not None:
            self._mirror.log_samples(step, path)

    def save_model(self, players: Mapping[Any, Any], name: str) -> None:
        write_whole(self._out / name, serialize(players))

    def finish(self, extras: Mapping[str, float]) -> None:
        self.last_row |= {name: _finite_or_none(value) for name, value in extras.items()}
        write_whole(self._out / "summary.json", json.dumps(self.last_row, indent=2).encode())
        self._finished = True

    def close(self) -> None:
        """No other rank waits for this, as W&B may take its time."""
        if self._mirror is not None:
            results = (self.last_row, self._out / "model.pt") if self._finished else (None, None)
            self._mirror.finish(*results)
        if self._is_new and not self.last_row:  # it failed at once, and should not block a retry
            for name in ("config.yaml", "run.json"):
                (self._out / name).unlink(missing_ok=True)
        self._lock.release()

    def _drop_rows_after(self, step: int) -> None:
        run = read_run(self._out)
        logs = (run.metrics, run.read_node_metrics())
        kept = [[row for row in rows if row["step"] <= step] for rows in logs]
        self.last_row, self.row_count = kept[0][-1] if kept[0] else {}, len(kept[0])
        for name, rows in zip(_LOGS, kept, strict=True):
            write_whole(self._out / name, "".join(json.dumps(row) + "\n" for row in rows).encode())

    def _append(self, name: str, row: Mapping[str, Any]) -> None:
        with writing(path := self._out / name), path.open("a") as file:
            file.write(json.dumps(row) + "\n")

    def _add_running_mean(self, row: dict[str, float]) -> None:
        """Theorem 2's mean of ‖∇Φ‖² over steps 1 to K, which is exact with log_every=1."""
        if "grad_phi_norm_sq" in row and row["step"] > 0:
            before = self.last_row.get("step", 0)
            total = before * (self.last_row.get("grad_phi_running_mean") or 0.0)
            total += (row["step"] - before) * row["grad_phi_norm_sq"]
            row["grad_phi_running_mean"] = total / row["step"]


def read_totals(out: Path) -> dict[str, Tensor]:
    """Those that a problem's `prepare` has had. Release 1.0.0 kept each site's term by its turn."""
    path = out / CENSUS_FILE
    saved = deserialize(read_whole(path), path) if os.path.lexists(path) else {}
    turns: dict[int, list[Tensor]] = {}
    for key, value in sorted(item for item in saved.items() if isinstance(item[0], tuple)):
        turns |= {key[0]: [*turns.get(key[0], ()), value]} if isinstance(value, Tensor) else {}
    earlier = {f"prepare {n}": torch.stack(terms).sum(0) for n, terms in enumerate(turns.values())}
    return earlier | {key: value for key, value in saved.items() if isinstance(key, str)}


def _check_fresh_start(earlier: RunFolder) -> None:
    """For a folder with no checkpoint."""
    out = earlier.folder
    if earlier.summary is not None:
        raise DminimaxError(f"cannot resume {out}: it has finished, and has no checkpoint")
    if (out / "model.pt").exists():
        raise DminimaxError(
            f"cannot resume {out}: its checkpoints are gone, and starting afresh would overwrite "
            "its model.pt. Choose another folder, with init_from to go on from that model"
        )
    if reached := max((row["step"] for row in earlier.metrics), default=0):
        _logger.warning(
            "%s has no checkpoint, so it starts afresh, and its rows up to step %d are replaced",
            *(out, reached),
        )


def _finite_or_none(value: float) -> float | None:
    return value if math.isfinite(value) else None  # JSON has no NaN


def _short(value: float) -> float | None:
    return _finite_or_none(float(f"{value:.6g}"))
