"""Calling a config group's `_target_`, with the options checked against its signature."""

import copy
import inspect
import pkgutil
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, get_args

import numpy as np
from torch import nn

from dminimax.data.loading import TRAINERS_OWN
from dminimax.errors import DminimaxError, options_of, suggest


@dataclass(frozen=True)
class Prebuilt:
    """A `_target_` that stands for an object which the user has built already."""

    value: Any

    def __call__(self) -> Any:
        return copy.deepcopy(self.value) if isinstance(self.value, nn.Module) else self.value

    @property
    def __name__(self) -> str:
        return f"the {type(self.value).__name__} given"


class Component:
    def __init__(self, group: str, config: object) -> None:
        if not isinstance(config, dict):
            raise DminimaxError(f"{group} is a config group, and cannot be set to {config!r}")
        self.group = group
        self.options = dict(config)
        self.given: Any = self.options.pop("_target_", None)
        self.name: str | None = recorded(self.given)
        self.target: Any = None if self.given is None else _locate(group, self.given)

    def __call__(self, **facts: Any) -> Any:
        """Call the target with its options, and with those of `facts` that it asks for."""
        with options_of(self.group):
            return self.target(**self.arguments(**facts))

    def arguments(self, **facts: Any) -> dict[str, Any]:
        self.check(facts)
        arguments = {key: value for key, value in facts.items() if self.asks_for(key)}
        return arguments | {key: self._built(key, value) for key, value in self.options.items()}

    def check(self, facts: Collection[str] = ()) -> None:
        if self.target is None:
            raise DminimaxError(f"{self.group}._target_ must name a class or a function")
        parameters, takes_any = _parameters(self.target)
        if self.group == "data":
            parameters = dict.fromkeys(("task", "classes", "groups")) | parameters
        for key in self.options:
            if key not in parameters and not takes_any:
                raise DminimaxError(
                    f"{self.group}.{key} is not an option of {self.name}; "
                    + suggest(key, (name for name in parameters if name not in facts))
                )
        for key, default in parameters.items():
            if default is inspect.Parameter.empty and key not in (*facts, *self.options):
                raise DminimaxError(f"{self.name} needs {self.group}.{key}")

    def asks_for(self, name: str) -> bool:
        return name in _parameters(self.target)[0]

    def resolved(self, *hidden: str) -> dict[str, Any]:
        """The config with the signature's defaults filled in, as the run folder records it."""
        parameters = _parameters(self.target)[0] if self.target else {}
        defaults = {
            key: list(default) if isinstance(default, tuple) else default
            for key, default in parameters.items()
            if key not in hidden and _is_plain(default)
        }
        return {"_target_": self.given, **defaults, **self.options}

    def _built(self, key: str, value: Any) -> Any:
        """An option with a `_target_` of its own, such as a model, is built first."""
        try:
            return _instantiated(f"{self.group}.{key}", value)
        except DminimaxError:
            raise
        except Exception as error:
            cause = " ".join(str(error).split())
            raise DminimaxError(f"{self.group}.{key} cannot be built: {cause}") from error


def recorded(value: Any) -> Any:
    """As config.yaml holds it: a function by its name, and any other object by its type's."""
    if isinstance(value, Mapping) and all(isinstance(key, str | int) for key in value):
        return {key: recorded(each) for key, each in value.items()}
    if isinstance(value, tuple | list):
        return list(map(recorded, value))
    if isinstance(value, Path | np.generic):
        return str(value) if isinstance(value, Path) else value.item()
    if inspect.isclass(value) or inspect.isroutine(value):
        return f"{value.__module__}.{value.__qualname__}"
    kind = type(value.value if isinstance(value, Prebuilt) else value)
    return value if _is_plain(value) else f"<{kind.__name__} object>"


def _instantiated(key: str, value: Any, *, inside: bool = False) -> Any:
    """With Hydra's `_args_` and `_partial_`."""
    if isinstance(value, nn.Module):  # each node needs its own
        return copy.deepcopy(value)
    if inside and isinstance(value, list):
        return [_instantiated(key, each, inside=True) for each in value]
    if not isinstance(value, Mapping) or not (inside or "_target_" in value):
        return value
    options = {name: each for name, each in value.items() if name != "_convert_"}
    if options.pop("_recursive_", True):
        options = {n: _instantiated(f"{key}.{n}", each, inside=True) for n, each in options.items()}
    if "_target_" not in options:
        return options
    target, is_partial = _locate(key, options.pop("_target_")), options.pop("_partial_", False)
    call = partial(target, *options.pop("_args_", ()), **options)
    return call if is_partial else call()


def _locate(group: str, name: object) -> Any:
    try:
        target = name if callable(name) else pkgutil.resolve_name(str(name))
    except (ImportError, AttributeError, SyntaxError, ValueError) as error:
        raise DminimaxError(f"{group}._target_: cannot import {name}: {error}") from error
    if not callable(target):
        raise DminimaxError(f"{group}._target_: {name} is not a class or a function")
    return target


def _parameters(target: Callable[..., Any]) -> tuple[dict[str, Any], bool]:
    """The defaults by name, and whether other names are taken too."""
    try:
        signature = inspect.signature(target)
    except ValueError:  # a built-in function
        return {}, True
    defaults: dict[str, Any] = {}
    takes_any = False
    for name, parameter in signature.parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            # `**parts: Unpack[Parts]` lists its names, but not their defaults.
            listed = getattr((*get_args(parameter.annotation), None)[0], "__optional_keys__", ())
            defaults |= dict.fromkeys(sorted(listed), NotImplemented)
            takes_any = not listed
        elif parameter.kind is not parameter.VAR_POSITIONAL and name not in TRAINERS_OWN:
            defaults[name] = parameter.default
    return defaults, takes_any


def _is_plain(value: object) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_plain, value))
    return value is None or type(value) in (bool, int, float, str)
