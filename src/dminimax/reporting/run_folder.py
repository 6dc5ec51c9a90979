"""Reading run folders. They are data: nothing in them is executed, and no link leads out."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from dminimax.errors import DminimaxError

FORMAT = 2
SITES = "sites"  # the folder of what each site found by itself after the run
_MOST_FILE_BYTES = 2**30
_MOST_CONFIG_VALUES = 1_000_000


@dataclass(frozen=True, eq=False)
class RunFolder:
    folder: Path
    manifest: dict[str, Any]
    config: dict[str, Any]
    metrics: list[dict[str, Any]]
    summary: dict[str, Any] | None  # None while the run is unfinished, or if it diverged
    sites: Sequence["RunFolder"] = ()  # among peers, the folders that make up this run

    def read_node_metrics(self) -> list[dict[str, Any]]:
        """The rows of nodes.jsonl, read on demand as they grow with the number of nodes."""
        return _read_rows(self.folder, "nodes.jsonl")

    def read_members(self) -> list[dict[str, Any]]:
        return _read_rows(self.folder, "members.jsonl")

    def read_site_tables(self) -> list[dict[str, Any]]:
        names = sorted(f"{SITES}/{path.name}" for path in self.folder.glob(f"{SITES}/table-*.json"))
        return [_read_mapping(self.folder, name) for name in names]

    def overrides(self) -> list[str]:
        """As the user typed them."""
        if not isinstance(overrides := self.manifest.get("overrides", []), list):
            file = self.folder / "run.json"
            raise DminimaxError(f"{file} is damaged: overrides should be a list")
        return list(map(str, overrides))

    @contextmanager
    def reading(self, name: str, part: str) -> Iterator[None]:
        """Around the use of a part of a file, which may hold anything."""
        try:
            yield
        except (LookupError, OverflowError, TypeError, ValueError) as error:
            cause = f"{part} cannot be read ({error})"
            raise DminimaxError(f"{self.folder / name} is damaged: {cause}") from error

    def last_samples(self) -> Path | None:
        names = [path.name for path in self.folder.glob("samples/step-*.png")]
        return _inside(self.folder, f"samples/{max(names)}") if names else None


def read_run(folder: str | Path) -> RunFolder:
    folder = _existing(folder)
    if not (folder / "run.json").exists():
        raise DminimaxError(f"{folder} is not a run folder: it has no run.json")
    manifest = _read_mapping(folder, "run.json")
    if not isinstance(found := manifest.get("format"), int) or found < 1:
        raise DminimaxError(f"{folder / 'run.json'} is damaged, or not dminimax's: no format")
    if found > FORMAT:
        raise DminimaxError(
            f"{folder} is in format {found}, and this dminimax reads up to {FORMAT}; upgrade it"
        )
    config, metrics = _read_mapping(folder, "config.yaml"), _read_rows(folder, "metrics.jsonl")
    summary = _read_mapping(folder, "summary.json") if (folder / "summary.json").exists() else None
    return RunFolder(folder, manifest, config, metrics, summary)


def find_runs(paths: Iterable[str | Path]) -> list[RunFolder]:
    """Every run at or below the given folders, once each, in the order of a sweep's jobs."""
    folders: dict[Path, Path] = {}
    for path in paths:
        found = list(_run_folders(_existing(path)))
        if not found:
            raise DminimaxError(f"{path} holds no run: no folder at or below it has a run.json")
        for folder in found:
            folders.setdefault(folder.resolve(), folder)
    return [read_run(folder) for folder in folders.values()]


def _run_folders(root: Path) -> Iterator[Path]:
    for folder, children, files in os.walk(root):
        children[:] = [name for name in children if not name.startswith(".at-home-")]
        children.sort(key=lambda name: (len(name), name))  # job 2 comes before job 10
        if "run.json" in files:
            yield Path(folder)


def _existing(folder: str | Path) -> Path:
    folder = Path(folder).expanduser()
    if not folder.is_dir():
        fault = "is a file; give the run's folder" if folder.exists() else "does not exist"
        raise DminimaxError(f"{folder} {fault}")
    return folder


def _inside(folder: Path, name: str) -> Path:
    path = folder / name
    if not path.is_file():
        raise DminimaxError(f"{path} is missing, or is not a plain file")
    if not path.resolve().is_relative_to(folder.resolve()):
        raise DminimaxError(f"{path} links outside the run folder; put a copy in its place")
    if path.stat().st_size > _MOST_FILE_BYTES:
        raise DminimaxError(f"{path} is over the limit of {_MOST_FILE_BYTES:,} bytes")
    return path


def _read_text(folder: Path, name: str) -> str:
    try:
        return _inside(folder, name).read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise DminimaxError(f"{folder / name} cannot be read: {error}") from error


def _read_mapping(folder: Path, name: str) -> dict[str, Any]:
    parse = _parse_yaml if name.endswith(".yaml") else json.loads
    return _parse_mapping(_read_text(folder, name), parse, str(folder / name))


def _parse_yaml(text: str) -> Any:
    """Sized before it is built, as a few aliases can stand for billions of values."""
    pending = [yaml.compose(text, yaml.SafeLoader)]
    for node in pending:
        if isinstance(node, yaml.MappingNode):
            pending.extend(part for pair in node.value for part in pair)
        elif isinstance(node, yaml.SequenceNode):
            pending.extend(node.value)
        if len(pending) > _MOST_CONFIG_VALUES:
            raise ValueError(f"it holds over {_MOST_CONFIG_VALUES:,} values")
    return yaml.safe_load(text)


def _parse_mapping(text: str, parse: Callable[[str], Any], where: str) -> dict[str, Any]:
    try:
        value = parse(text)
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        raise DminimaxError(f"{where} is damaged: {error}") from error
    if not isinstance(value, dict):
        raise DminimaxError(f"{where} is damaged: it should hold keys and values")
    return value


def _read_rows(folder: Path, name: str) -> list[dict[str, Any]]:
    if not (folder / name).exists():
        return []
    lines = _read_text(folder, name).split("\n")
    rows = []
    for number, line in enumerate(lines, start=1):
        if not line.strip():
            continue
        try:
            row = _parse_mapping(line, json.loads, where := f"{folder / name}, line {number},")
            if not isinstance(row.get("step"), int):
                raise DminimaxError(f"{where} is damaged: its step is missing or not an integer")
            rows.append(row)
        except DminimaxError:
            if number < len(lines):  # a last line with no newline was torn by a kill
                raise
    return rows
