"""From the command line to a plain dict, through Hydra."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from dminimax.errors import DminimaxError, suggest

_PACKAGE = Path(__file__).resolve().parents[1]
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parents[1] / "conf"
COMPONENTS = ("problem", "data", "partition", "graph", "method", "project_y")


def open_options(words: list[str]) -> list[str]:
    """Let `method.lr_x=1` through: a component's options are those of its Python signature."""
    option = re.compile(rf"({'|'.join(COMPONENTS)}|report|stepsizes)\.[\w.]+=")
    return [f"++{word}" if option.match(word) else word for word in words]


def as_typed(overrides: list[str]) -> list[str]:
    return [override.removeprefix("++") for override in overrides]


def plain(config: DictConfig) -> dict[str, Any]:
    with readable_errors():
        values: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    return values


@contextmanager
def readable_errors() -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        raise DminimaxError(_explain(error)) from error


def _explain(error: Exception) -> str:
    text = str(error)
    if isinstance(error, MissingConfigException) and error.missing_cfg_file and error.options:
        group, _, name = error.missing_cfg_file.rpartition("/")
        return f"there is no {group} called {name!r}; {suggest(name, error.options)}"
    if isinstance(error, OverrideParseException):
        return (
            f"cannot read the override {error.override!r}: write key=value, and put a value "
            "with special characters in two layers of quotes, as in \"data.path='a (b).csv'\""
        )
    if unknown := re.match(r"Could not override '([^']*)'", text):
        return f"there is no key {unknown[1]!r}; {suggest(unknown[1], _keys())}"
    if ambiguous := re.match(r"Ambiguous value for argument '\+*([^']*)'", text):
        return f"{ambiguous[1]} has several values: add -m to sweep, or write a list as [a,b]"
    return " ".join(text.partition("    full_key")[0].split())


def _keys() -> list[str]:
    config = yaml.safe_load((CONF / "config.yaml").read_text(encoding="utf-8"))
    keys = [*COMPONENTS, "experiment"]
    for key, value in config.items():
        if key not in ("defaults", "hydra"):
            keys += [f"{key}.{inner}" for inner in value] if isinstance(value, dict) else [key]
    return keys
