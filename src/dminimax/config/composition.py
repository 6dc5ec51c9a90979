"""From conf/ and overrides to a plain dict, by Hydra, and from its errors to readable ones."""

import copy
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import hydra
import yaml
from hydra._internal.sources_registry import SourcesRegistry
from hydra.core.config_store import ConfigStore
from hydra.core.plugins import Plugins
from hydra.core.singleton import Singleton
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.basecontainer import BaseContainer
from omegaconf.errors import OmegaConfBaseException

from dminimax.config.keys import CONF, checked_config, no_such_key
from dminimax.errors import DminimaxError, suggest


def compose(overrides: list[str]) -> dict[str, Any]:
    with readable_errors(), _apart(), hydra.initialize_config_dir(str(CONF), "", "1.3"):
        return plain(hydra.compose("config", overrides))


@contextmanager
def _apart() -> Iterator[None]:
    """Hydra's state is global, and the caller may be a Hydra app with a "config" of its own."""
    Plugins.instance()  # plugins add their configs to the store, once in a process
    singletons, resolvers = Singleton._instances, BaseContainer._resolvers
    store = copy.copy(ConfigStore.instance())
    store.repo = {name: store.repo[name] for name in ("hydra", "_dummy_empty_config_.yaml")}
    ours: dict[type, Any] = {kind: singletons[kind] for kind in (Plugins, SourcesRegistry)}
    ours[ConfigStore] = store
    Singleton._instances, BaseContainer._resolvers = ours, dict(resolvers)
    try:
        yield
    finally:
        Singleton._instances, BaseContainer._resolvers = singletons, resolvers


def plain(config: DictConfig) -> dict[str, Any]:
    with readable_errors():
        values: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    return checked_config(values)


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
        return str(no_such_key(unknown[1]))
    if ambiguous := re.match(r"Ambiguous value for argument '\+*([^']*)'", text):
        return f"{ambiguous[1]} has several values: add -m to sweep, or write a list as [a,b]"
    return " ".join(text.partition("    full_key")[0].split())
