"""Checkpoints: a folder for each step, with a file for each process's nodes.

    checkpoints/step-00000500/nodes-0-4.<checksum>.pt

The checksum is in the name, so one rename publishes a file and its checksum together. An empty
file called `complete` follows once every process has written.
"""

import hashlib
import logging
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dminimax.comm.processes import Processes
from dminimax.errors import DminimaxError, LostContact
from dminimax.files.storage import deserialize, read_whole, serialize, write_whole

FORMAT = 3
_STEP_FOLDER = re.compile(r"step-(\d+)")
_NODES_FILE = re.compile(r"nodes-(\d+)-(\d+)\.([0-9a-f]+)\.pt")

_logger = logging.getLogger(__name__)


class Checkpoints:
    """Each process reads only what its own nodes need, so hosts may have separate disks."""

    def __init__(self, out: Path, hosted: range, processes: Processes, keep: int) -> None:
        self._root, self._keep = out / "checkpoints", keep
        self._hosted, self._processes = hosted, processes

    def write(self, step: int, state: Mapping[str, Any]) -> None:
        content = serialize({"format": FORMAT, "step": step, **state})
        name = f"nodes-{self._hosted[0]}-{self._hosted[-1]}.{_checksum(content)}.pt"
        write_whole(self._folder(step) / name, content)

    def mark_complete(self, step: int) -> None:
        """Once every process has written."""
        write_whole(self._folder(step) / "complete", b"")

    def discard_others(self, step: int) -> None:
        """Once this one is complete on every host."""
        self.discard_after(step)
        for _, old in sorted(self._folders().items())[: -self._keep]:
            shutil.rmtree(old, ignore_errors=True)  # on a shared disk, others are at it too

    def load_newest(self) -> list[dict[str, Any]] | None:
        """This process's part of the newest step that all processes can read. A collective."""
        folders = self._folders()
        listings = self._processes.gather(
            {step: (folder / "complete").exists() for step, folder in folders.items()}
        )
        faults = []
        for step in sorted({step for listing in listings for step in listing}, reverse=True):
            try:
                with self._processes.sharing_errors():
                    parts = self._read(self._folder(step))
            except LostContact:
                raise
            except DminimaxError as error:
                if any(listing.get(step) for listing in listings):  # else a kill cut it short
                    faults.append(str(error))
                continue
            if any(part["format"] > FORMAT for part in parts):
                raise DminimaxError(f"{self._root} was written by a newer dminimax; upgrade it")
            if faults and self._processes.rank == 0:
                _logger.warning("Falling back to the checkpoint of step %d: %s", step, faults[0])
            return list(map(_in_current_format, parts))
        if faults:
            raise DminimaxError(f"no checkpoint can be resumed from: {faults[0]}")
        return None

    def discard_after(self, step: int) -> None:
        """Those that are damaged, partial or given up, of steps that are to be taken again."""
        for later, folder in self._folders().items():
            if later > step:
                shutil.rmtree(folder, ignore_errors=True)

    def _folder(self, step: int) -> Path:
        return self._root / f"step-{step:08d}"

    def _folders(self) -> dict[int, Path]:
        matches = ((_STEP_FOLDER.fullmatch(path.name), path) for path in self._root.glob("step-*"))
        return {int(match[1]): path for match, path in matches if match}

    def _read(self, folder: Path) -> list[dict[str, Any]]:
        parts, missing = [], set(self._hosted)
        for path in sorted(folder.glob("nodes-*.pt")):
            match = _NODES_FILE.fullmatch(path.name)
            if match and (held := {n for n in missing if int(match[1]) <= n <= int(match[2])}):
                parts.append(_read_checked(path, match[3]))
                missing -= held
        if missing:
            raise DminimaxError(f"{folder} has no file for node {min(missing)}")
        return parts


def has_checkpoint(out: Path) -> bool:
    return any(out.glob("checkpoints/step-*/complete"))


def _in_current_format(file: dict[str, Any]) -> dict[str, Any]:
    """Formats 1 and 2 had the optimizer's state apart from the rest, and 1 lacks some keys."""
    if file["format"] == FORMAT:
        return file
    state = file["optimizer"] | {key: file[key] for key in ("seconds", "evaluated_step", "draws")}
    state |= {"best": file["best"]} if file.get("best") else {}
    for node, own in state["nodes"].items():
        own["problem"] = {
            "state": file["problems"][node],
            "frozen": file.get("frozen", {}).get(node, {}),
        }
        for old, new in (("flags", "flags"), ("ema", "ema"), ("early_losses", "early_loss")):
            own |= {new: file[old][node]} if node in file.get(old, ()) else {}
    return {"steps": None, **file, "rows": file.get("rows") or 1, "state": state}


def _read_checked(path: Path, checksum: str) -> dict[str, Any]:
    content = read_whole(path)
    if _checksum(content) != checksum:
        raise DminimaxError(f"{path} is damaged: its checksum is wrong")
    part = deserialize(content, path)
    if not isinstance(part, dict) or not isinstance(part.get("format"), int):
        raise DminimaxError(f"{path} is not a checkpoint")
    return part


def _checksum(content: bytes | memoryview) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
