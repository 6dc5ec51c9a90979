"""A copy of the run in Weights & Biases. The run folder stays the record.

Every W&B call runs on one background thread, so neither an exception nor a dead network reaches
the training loop, for which the other ranks are waiting.
"""

import contextlib
import logging
import os
import queue
import shutil
import threading
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

_START_SECONDS = 20.0
_FINISH_SECONDS = 60.0
_MOST_WAITING_CALLS = 100_000
_MOST_NODE_CURVES = 16

_logger = logging.getLogger(__name__)


class WandbMirror:
    """One job's W&B run. After a failure it warns once and does nothing more."""

    def __init__(
        self, folder: Path, manifest: Mapping[str, Any], config: Mapping[str, Any]
    ) -> None:
        self._folder, self._manifest, self._config = folder, manifest, config
        self._active = True
        self._run: Any = None
        self._calls: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._may_warn = threading.Lock()
        started = threading.Event()
        self._thread = threading.Thread(target=self._serve, args=[started], daemon=True)
        self._thread.start()
        # Keeps W&B's imports out of the timed steps. A slower start just catches up later.
        started.wait(_START_SECONDS)

    def log(self, row: Mapping[str, float], per_node: Mapping[str, list[float]]) -> None:
        values = {**row, **_node_curves(per_node)}
        self._submit(lambda: self._run.log(values))

    def log_samples(self, step: int, png: Path) -> None:
        self._submit(partial(self._log_picture, "samples", str(png), step=step))

    def finish(self, summary: Mapping[str, Any] | None, model: Path | None) -> None:
        """End the run; with no summary it is marked as failed, until a resume continues it."""
        if self._active:
            self._submit(partial(self._finish, summary, model))
            self._calls.put(None)
            self._thread.join(_FINISH_SECONDS)
            if self._thread.is_alive():
                self._give_up(f"it did not finish within {_FINISH_SECONDS:g} seconds")

    def _submit(self, call: Callable[[], object]) -> None:
        if self._active:
            self._calls.put(call)
            if self._calls.qsize() > _MOST_WAITING_CALLS:
                self._give_up("it has stopped taking rows")

    def _give_up(self, cause: str) -> None:
        self._active = False
        self._calls.put(None)
        if self._may_warn.acquire(blocking=False):  # never released: either thread may get here
            _logger.warning("W&B is off for the rest of this run (%s). See metrics.jsonl.", cause)

    # What follows runs on the background thread.

    def _serve(self, started: threading.Event) -> None:
        try:
            self._start()
            started.set()
            for call in iter(self._calls.get, None):
                call()
        except (Exception, SystemExit) as error:
            self._give_up(f"{type(error).__name__}: {error}")
        started.set()
        if self._run is not None:
            with contextlib.suppress(Exception):  # the one warning has been given
                self._run.finish(exit_code=1)

    def _start(self) -> None:
        import wandb

        wandb.setup(wandb.Settings(silent=True))
        mode = self._config["wandb"]["mode"]
        if mode == "online" and not wandb.login(prompt=False, verify=False):
            raise PermissionError("not logged in; run `wandb login`, or set wandb.mode=offline")
        self._run = wandb.init(
            **_identity(self._manifest, self._config),
            dir=str(self._folder),
            mode=mode,
            reinit="create_new",
            settings=wandb.Settings(
                console="off",
                init_timeout=_START_SECONDS,
                finish_timeout=0.9 * _FINISH_SECONDS,
                finish_timeout_raises=True,
            ),
        )
        # W&B drops a row whose own step goes back, and a resumed run may replay some steps.
        self._run.define_metric("step")
        self._run.define_metric("*", step_metric="step")
        if (graph := self._manifest["graph"])["edges"] is not None:
            from dminimax.reporting.drawing import draw_graph

            picture = self._folder / "wandb" / "graph.png"
            picture.parent.mkdir(exist_ok=True)
            draw_graph(graph["nodes"], graph["edges"], str(graph["name"])).savefig(picture, dpi=120)
            self._log_picture("graph", str(picture), step=0)

    def _log_picture(self, key: str, path: str, *, step: int) -> None:
        import wandb

        self._run.log({"step": step, key: wandb.Image(path)})

    def _finish(self, summary: Mapping[str, Any] | None, model: Path | None) -> None:
        import wandb

        if summary is not None:
            self._run.summary.update(dict(summary))
        if model is not None:
            # Staged here, not in the home folder; a copy, since a resume rewrites the model.
            staged = shutil.copy(model, Path(self._run.dir).parent)
            artifact = wandb.Artifact(f"model-{self._run.id}", type="model")
            artifact.add_file(str(staged), policy="immutable", skip_cache=True)
            self._run.log_artifact(artifact)
        run, self._run = self._run, None
        run.finish(exit_code=0 if summary is not None else 1)


def _identity(manifest: Mapping[str, Any], config: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of `wandb.init` that say which run this is."""
    settings = config["wandb"]
    tags = settings.get("tags") or []
    overrides = [item for item in manifest["overrides"] if not item.startswith(("wandb.", "out="))]
    identity = {
        "group": settings.get("group") and str(settings["group"]),
        "name": str(settings.get("name") or " ".join(overrides)[:120]) or None,
        "tags": [str(tag) for tag in (tags if isinstance(tags, list | tuple) else [tags])],
        "config": dict(config),
    }
    if os.environ.get("WANDB_SWEEP_ID"):
        # The agent has chosen the run, and its `method: dadast` hides our mapping of that name.
        return identity | {"config": {**config, "resolved": dict(config)}}
    return identity | {
        "project": settings.get("project") and str(settings["project"]),
        "entity": settings.get("entity") and str(settings["entity"]),
        "id": manifest["id"],
        "resume": "allow",  # offline too, or syncing a later segment would replace the earlier
    }


def _node_curves(per_node: Mapping[str, list[float]]) -> dict[str, float]:
    """Curves for a few evenly spaced nodes, and the envelope of all of them."""
    curves: dict[str, float] = {}
    for name, values in per_node.items():
        if values:
            count = min(len(values), _MOST_NODE_CURVES)
            shown = np.linspace(0, len(values) - 1, count).round().astype(int)
            curves |= {f"node_{name}/{node}": values[node] for node in shown}
            curves |= {f"node_{name}/min": min(values), f"node_{name}/max": max(values)}
    return curves
