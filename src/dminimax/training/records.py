"""Writing the run folder. Only rank 0 does."""

import fcntl
import json
import math
import os
import time
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from torch import Tensor

from dminimax.errors import DminimaxError
from dminimax.reporting.run_folder import FORMAT, read_run
from dminimax.training.job import Job
from dminimax.training.storage import serialize, write_whole, writing
from dminimax.training.wandb_mirror import WandbMirror

_RUN_FILES = ("run.json", "config.yaml", "metrics.jsonl", "summary.json", "model.pt", "checkpoints")
_LOGS = ("metrics.jsonl", "nodes.jsonl")
_MOST_LISTED_EDGES = 20_000
_LOCK_SECONDS = 3.0


def refuse_existing_run(out: Path) -> None:
    if found := next((name for name in _RUN_FILES if (out / name).exists()), None):
        raise DminimaxError(
            f"out: {out} already holds a run (it has {found}). Choose another folder, or continue "
            "that run with resume=auto"
        )


def check_same_run(saved: Mapping[str, Any], current: Mapping[str, Any], out: Path) -> None:
    # A key that only one side has belongs to another release, or follows from one that both have.
    for key in current:
        if key in saved and saved[key] != current[key]:
            raise DminimaxError(
                f"cannot resume {out}: {key} was {saved[key]}, and is now {current[key]}"
            )


class Records:
    """Holds the folder's lock from the start, and changes nothing in it until `begin`."""

    def __init__(self, job: Job) -> None:
        self.last_row: dict[str, Any] = {}
        self._job, self._out = job, job.out
        self._mirror: WandbMirror | None = None
        self._lock = _lock(job.out)

    def begin(self, step: int | None) -> None:
        """Start the folder, or take it back to the checkpoint at `step`."""
        job, out = self._job, self._out
        manifest = _manifest(job)
        if job.resume and (out / "run.json").exists():
            earlier = read_run(out)
            check_same_run(earlier.manifest.get("identity", {}), job.identity, out)
            if step is None and earlier.summary is not None:
                raise DminimaxError(f"cannot resume {out}: it has finished, and has no checkpoint")
            manifest["id"] = earlier.manifest["id"]
            self._rewind(step, earlier.metrics, earlier.read_node_metrics())
        elif step is None and any((out / name).exists() for name in _LOGS):
            refuse_existing_run(out)
        config = yaml.safe_dump(job.config, sort_keys=False, allow_unicode=True)
        write_whole(out / "config.yaml", config.encode())
        write_whole(out / "run.json", json.dumps(manifest).encode())
        self._mirror = WandbMirror(job.config["wandb"], out, manifest, job.config)

    def log(self, row: dict[str, float], per_node: Mapping[str, list[float]]) -> None:
        self._add_running_mean(row)
        self.last_row = {name: _finite_or_none(value) for name, value in row.items()}
        node_row = {name: [_short(value) for value in values] for name, values in per_node.items()}
        for name, line in zip(
            _LOGS, (self.last_row, {"step": row["step"], **node_row}), strict=True
        ):
            with writing(self._out / name), (self._out / name).open("a") as file:
                file.write(json.dumps(line) + "\n")
        if self._mirror is not None:
            self._mirror.log(row, per_node)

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

    def save_model(self, players: Mapping[str, Mapping[str, Tensor]]) -> None:
        write_whole(self._out / "model.pt", serialize(players))

    def finish(self) -> None:
        write_whole(self._out / "summary.json", json.dumps(self.last_row, indent=2).encode())
        mirror, self._mirror = self._mirror, None
        if mirror is not None:
            mirror.finish(self.last_row, self._out / "model.pt")

    def close(self) -> None:
        os.close(self._lock)
        if self._mirror is not None:
            self._mirror.finish(None, None)

    def _rewind(self, step: int | None, *logs: list[dict[str, Any]]) -> None:
        kept = [[row for row in rows if step is not None and row["step"] <= step] for rows in logs]
        self.last_row = kept[0][-1] if kept[0] else {}
        (self._out / "summary.json").unlink(missing_ok=True)
        for name, rows in zip(_LOGS, kept, strict=True):
            write_whole(self._out / name, "".join(json.dumps(row) + "\n" for row in rows).encode())
        for picture in self._out.glob("samples/step-*.png"):
            if picture.name > f"step-{step or 0:08d}.png":
                picture.unlink()

    def _add_running_mean(self, row: dict[str, float]) -> None:
        """Theorem 2's mean of ‖∇Φ‖² over steps 1 to K, which is exact with log_every=1."""
        if "grad_phi_norm_sq" in row and row["step"] > 0:
            before = self.last_row.get("step", 0)
            total = before * (self.last_row.get("grad_phi_running_mean") or 0.0)
            total += (row["step"] - before) * row["grad_phi_norm_sq"]
            row["grad_phi_running_mean"] = total / row["step"]


def _lock(out: Path) -> int:
    """The lock ends with its process, so a killed run leaves none behind."""
    with writing(out):
        out.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(out / ".lock", os.O_CREAT | os.O_WRONLY | os.O_NOFOLLOW, 0o666)
        deadline = time.monotonic() + _LOCK_SECONDS
        while time.monotonic() < deadline:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return descriptor
            except BlockingIOError:
                time.sleep(0.1)
    os.close(descriptor)
    raise DminimaxError(f"out: another run is writing to {out}")


def _manifest(job: Job) -> dict[str, Any]:
    graph, shards = job.graph, job.shards
    drawable = graph.size * graph.max_in_degree <= _MOST_LISTED_EDGES
    return {
        "format": FORMAT,
        "id": uuid.uuid4().hex[:16],
        "overrides": job.overrides,
        "identity": job.identity,
        "graph": {
            "name": graph.name,
            "nodes": graph.size,
            "rho": graph.rho,
            "edges": graph.edges() if drawable else None,
        },
        "class_names": shards and shards.class_names,
        "label_counts": shards and shards.label_counts,
        "standardisation": shards and shards.standardisation,
    }


def _finite_or_none(value: float) -> float | None:
    return value if math.isfinite(value) else None  # JSON has no NaN


def _short(value: float) -> float | None:
    return _finite_or_none(float(f"{value:.6g}"))
