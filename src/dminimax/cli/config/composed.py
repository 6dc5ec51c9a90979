"""From Hydra's config to a plain dict, and from its errors to readable ones."""

import difflib
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import Field

from dminimax.cli.commands import report
from dminimax.errors import DminimaxError, OptionError, require_one_of, suggest
from dminimax.settings.options import Count, Flag, Natural, Options, check

_PACKAGE = Path(__file__).resolve().parents[2]
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parents[1] / "conf"
COMPONENTS = ("problem", "data", "partition", "graph", "method", "project_y", "project_x")


class _Launch(Options):
    """The keys that matter before torch is loaded."""

    procs: Annotated[Count, Field(le=100_000)] | None
    nodes: Annotated[Count, Field(le=1_000_000)] | None
    seed: Natural
    device: Literal["auto", "cpu", "cuda"]


def plain(config: DictConfig) -> dict[str, Any]:
    """The resolved values, with the keys checked that neither a component nor the loop checks."""
    with readable_errors():
        values: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    _check_keys(values, _defaults())
    check_launch_keys(values)
    check("dry_run", values["dry_run"], Flag)
    if values["out"] == "" or isinstance(values["out"], bool | list | dict):
        raise OptionError(f"out must name a folder, not {values['out']!r}")
    values.update(resume=resume_mode(values["resume"]), report=report_options(values["report"]))
    return values


def check_launch_keys(values: dict[str, Any]) -> None:
    _Launch(**{key: values[key] for key in _Launch.model_fields})
    for key in ("wandb", "network"):
        _check_keys(values[key], _defaults()[key], f"{key}.")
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
        if key not in report.OPTIONS:
            raise OptionError(f"report.{key} is not an option; {suggest(key, report.OPTIONS)}")
    require_one_of("report.against", options.get("against", "steps"), report.AXES)
    return dict(options)


@contextmanager
def readable_errors() -> Iterator[None]:
    try:
        yield
    except DminimaxError:
        raise
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, OSError, ValueError) as error:
        raise DminimaxError(_explain(error)) from error


def _explain(error: Exception) -> str:
    text = str(error)
    if isinstance(error, MissingConfigException) and error.missing_cfg_file and error.options:
        group, _, name = error.missing_cfg_file.rpartition("/")
        return f"there is no {group} called {name!r}; {suggest(name, error.options)}"
    if isinstance(error, OSError) and error.filename:
        return f"cannot use {error.filename}: {error.strerror}"
    if isinstance(error, OverrideParseException):
        return f"cannot read the override {error.override!r}: write key=value"
    if unknown := re.match(r"Could not override '([^']*)'", text):
        return str(_no_such_key(unknown[1]))
    if ambiguous := re.match(r"Ambiguous value for argument '\+*([^']*)'", text):
        return f"{ambiguous[1]} has several values: add -m to sweep, or write a list as [a,b]"
    return " ".join(text.partition("    full_key")[0].split())


def _check_keys(values: object, defaults: dict[str, Any], prefix: str = "") -> None:
    if not isinstance(values, dict):
        raise OptionError(f"{prefix[:-1]} holds the keys {', '.join(defaults)}, not {values!r}")
    if unknown := [key for key in values if key not in defaults]:
        raise _no_such_key(f"{prefix}{unknown[0]}")
    for key, default in defaults.items():
        if key not in values:
            raise OptionError(f"{prefix}{key} cannot be removed")
        if isinstance(default, dict):
            _check_keys(values[key], default, f"{prefix}{key}.")


def _no_such_key(key: str) -> DminimaxError:
    keys = ["experiment"]
    for name, default in _defaults().items():
        keys += [f"{name}.{inner}" for inner in default] if isinstance(default, dict) else [name]
    close = difflib.get_close_matches(key, keys, n=1)
    hint = f"did you mean {close[0]}?" if close else "dminimax train --cfg job lists the keys"
    return DminimaxError(f"there is no key {key!r}; {hint}")


@cache
def _defaults() -> dict[str, Any]:
    config = yaml.safe_load((CONF / "config.yaml").read_text(encoding="utf-8"))
    del config["defaults"], config["hydra"]
    return dict.fromkeys(COMPONENTS) | config
