"""Locking a run folder: one writer at a time, and no run overwritten or mixed with another."""

import contextlib
import errno
import fcntl
import logging
import os
import re
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dminimax.errors import DminimaxError
from dminimax.files.storage import writing
from dminimax.optim.migrations import is_retired, with_current_names

_RESULTS = ("config.yaml", "metrics.jsonl", "nodes.jsonl", "summary.json", "model.pt", "best.pt")
_RATE = re.compile(r"[xy]'s lr|method\.([xy]\.)?lr(_[xy])?")
_IMPLIED_BY_ABSENCE = {
    "accumulate": 1,
    "lr_schedule": "constant",
    "warmup": 0,
    "procs_per_node": 1,
    **{f"network.{key}": 0 for key in ("rank", "delay", "outer_momentum")},
    "problem.freeze": False,
    "problem.constraint": "demographic_parity",
    "problem.l2": 0,
    "problem.objective": "wasserstein",
    "problem.penalty_norm": "image",
    "method.psi": "sum",
    **dict.fromkeys(("validation", "best", "ema", "node", "privacy.epsilon")),
    **{
        f"problem.{key}": None
        for key in ("model", "norm", "pretrained", "image_size", "lora", "groups")
    },
}
_LOCK_SECONDS = 3.0  # for the workers of a killed launcher to notice and leave

_logger = logging.getLogger(__name__)


class Lock:
    """Makes and locks the folder. The lock ends with its process, so a kill leaves none behind."""

    def __init__(self, out: Path) -> None:
        self._path = out / ".lock"
        with writing(out):
            self._made = [folder for folder in (out, *out.parents) if not folder.exists()]
            out.mkdir(parents=True, exist_ok=True)
            self._descriptor = os.open(self._path, os.O_CREAT | os.O_WRONLY | os.O_NOFOLLOW, 0o666)
        deadline = time.monotonic() + _LOCK_SECONDS
        while not self._try_lock():
            if time.monotonic() > deadline:
                os.close(self._descriptor)
                raise DminimaxError(f"out: another run is writing to {out}")
            time.sleep(0.1)

    def release(self) -> None:
        """Also removes what was made for a run that never began."""
        if not has_begun(self._path.parent):
            with contextlib.suppress(OSError):
                self._path.unlink()
                for folder in self._made:
                    folder.rmdir()
        os.close(self._descriptor)

    def _try_lock(self) -> bool:
        try:
            # Unlike flock's, this lock does not live on in forked DataLoader workers.
            fcntl.lockf(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in (errno.EAGAIN, errno.EACCES):
                return False
            _logger.warning("%s cannot be locked; start no second run in it", self._path.parent)
        return True


def has_begun(out: Path) -> bool:
    return all(os.path.lexists(out / name) for name in ("run.json", "config.yaml"))


def refuse_existing_run(out: Path) -> None:
    if os.path.isfile(out):  # noqa: PTH113 (unlike Path's, it takes a name that is too long)
        raise DminimaxError(f"out: {out} is a file, not a folder")
    if found := _first_of(("run.json", *_RESULTS, "checkpoints"), out):
        raise DminimaxError(
            f"out: {out} already holds a run (it has {found}). Choose another folder, or continue "
            "that run with resume=auto"
        )


def refuse_foreign_files(out: Path) -> None:
    """For `resume=auto` in a folder where no run has begun."""
    if found := _first_of(_RESULTS, out):
        raise DminimaxError(
            f"out: {out} has a {found}, but no run to resume. Choose another folder"
        )


def check_same_run(saved: Mapping[str, Any], current: Mapping[str, Any], out: Path) -> list[str]:
    """Returns the stepsizes that have been lowered, which is the one change allowed."""
    lowered, is_free = [], is_retired(saved)
    # Any other key that one side lacks is of another release, or follows from one that both have.
    for key, was in {**_IMPLIED_BY_ABSENCE, **with_current_names(dict(saved))}.items():
        now = was if is_free and key.startswith("network.") else current.get(key, was)
        if key == "method.track_every" and "network.rank" not in saved and now == 1:
            continue  # its optimizer may have lost that option; if not, the state is refused
        is_rate = _RATE.fullmatch(key) and all(isinstance(v, int | float) for v in (was, now))
        if is_rate and now < was:
            lowered += [f"{key} is lowered from {was} to {now}"] * key.endswith("'s lr")
        elif now != was:
            rule = "; a stepsize may only be lowered" * bool(is_rate)
            raise DminimaxError(f"cannot resume {out}: {key} was {was}, and is now {now}{rule}")
    return lowered


def _first_of(names: tuple[str, ...], out: Path) -> str | None:
    return next((name for name in names if os.path.lexists(out / name)), None)
