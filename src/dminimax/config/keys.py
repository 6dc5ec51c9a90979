"""The keys of a config, their defaults, and the checks that need no torch."""

import difflib
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import Field

from dminimax.errors import DminimaxError, OptionError, require_one_of, suggest
from dminimax.settings.options import Count, Flag, Natural, Options, check

_PACKAGE = Path(__file__).resolve().parents[1]
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parents[1] / "conf"
COMPONENTS = ("problem", "data", "partition", "graph", "method", "project_y", "project_x")
SECTIONS = ("wandb", "network", "privacy")
REPORT_AXES = ("steps", "gradient_calls", "bytes", "time")
_REPORT_OPTIONS = ("out", "against", "panels", "final")


class _Launch(Options):
    """The keys that matter before torch is loaded."""

    procs: Annotated[Count, Field(le=100_000)] | None
    nodes: Annotated[Count, Field(le=1_000_000)] | None
    procs_per_node: Annotated[Count, Field(le=1024)]
    links: Literal["fast", "slow"]
    seed: Natural
    device: Literal["auto", "cpu", "cuda"]


def checked_config(values: dict[str, Any]) -> dict[str, Any]:
    """With the keys checked that neither a component nor the loop checks."""
    _check_keys(values, defaults())
    check_launch_keys(values)
    check("dry_run", values["dry_run"], Flag)
    if values["out"] == "" or isinstance(values["out"], bool | list | dict):
        raise OptionError(f"out must name a folder, not {values['out']!r}")
    values.update(resume=resume_mode(values["resume"]), report=report_options(values["report"]))
    return values


def check_launch_keys(values: dict[str, Any]) -> None:
    _Launch(**{key: values[key] for key in _Launch.model_fields})
    for key in SECTIONS:
        _check_keys(values[key], defaults()[key], f"{key}.")
    require_one_of("wandb.mode", values["wandb"]["mode"], ["disabled", "offline", "online"])


def resume_mode(value: object) -> str:
    if isinstance(value, bool) or value is None:
        return "auto" if value else "never"
    require_one_of("resume", value, ["never", "auto"])
    return str(value)


def report_options(options: object) -> dict[str, Any] | None:
    if isinstance(options, bool) or options is None:
        return {} if options else None
    if not isinstance(options, Mapping):
        raise OptionError(
            f"report must be true, or options like {{panels: graph}}, not {options!r}"
        )
    for key in options:
        if key not in _REPORT_OPTIONS:
            raise OptionError(f"report.{key} is not an option; {suggest(key, _REPORT_OPTIONS)}")
    require_one_of("report.against", options.get("against", "steps"), REPORT_AXES)
    return dict(options)


def _check_keys(values: object, known: dict[str, Any], prefix: str = "") -> None:
    if not isinstance(values, dict):
        raise OptionError(f"{prefix[:-1]} holds the keys {', '.join(known)}, not {values!r}")
    if unknown := [key for key in values if key not in known]:
        raise no_such_key(f"{prefix}{unknown[0]}")
    for key, default in known.items():
        if key not in values:
            raise OptionError(f"{prefix}{key} cannot be removed")
        if isinstance(default, dict):
            _check_keys(values[key], default, f"{prefix}{key}.")


def no_such_key(key: str) -> DminimaxError:
    keys = ["experiment"]
    for name, default in defaults().items():
        keys += [f"{name}.{inner}" for inner in default] if isinstance(default, dict) else [name]
    close = difflib.get_close_matches(key, keys, n=1)
    hint = f"did you mean {close[0]}?" if close else "dminimax train --cfg job lists the keys"
    return DminimaxError(f"there is no key {key!r}; {hint}")


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+")


def set_at(config: dict[str, Any], path: Sequence[str], value: Any) -> None:
    for key in path[:-1]:
        if not isinstance(config.get(key), dict):
            config[key] = {}
        config = config[key]
    config[path[-1]] = value


@cache
def choices(group: str) -> dict[str, str | None]:
    """The `_target_` of each of the group's files in conf/, by name."""
    paths = sorted((CONF / group).glob("*.yaml"))
    files = {path.stem: yaml.safe_load(path.read_text(encoding="utf-8")) for path in paths}
    return {name: file.get("problem", file).get("_target_") for name, file in files.items()}


@cache
def defaults() -> dict[str, Any]:
    config = yaml.safe_load((CONF / "config.yaml").read_text(encoding="utf-8"))
    del config["defaults"], config["hydra"]
    return dict.fromkeys(COMPONENTS) | config
