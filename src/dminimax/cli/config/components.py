"""Calling a config group's `_target_`, with the options checked against its signature."""

import inspect
import pkgutil
from collections.abc import Callable, Mapping
from typing import Any, get_args

from dminimax.errors import DminimaxError, options_of, suggest


class Component:
    def __init__(self, group: str, config: object) -> None:
        if not isinstance(config, dict):
            raise DminimaxError(f"{group} is a config group, and cannot be set to {config!r}")
        self.group = group
        self.options = dict(config)
        self.name: str | None = self.options.pop("_target_", None)
        self.target: Any = None if self.name is None else _locate(group, self.name)

    def __call__(self, **facts: Any) -> Any:
        """Call the target with its options, and with those of `facts` that it asks for."""
        with options_of(self.group):
            return self.target(**self.arguments(**facts))

    def arguments(self, **facts: Any) -> dict[str, Any]:
        if self.target is None:
            raise DminimaxError(f"{self.group}._target_ must name a class or a function")
        parameters, takes_any = _parameters(self.target)
        for key in self.options:
            if key not in parameters and not takes_any:
                raise DminimaxError(
                    f"{self.group}.{key} is not an option of {self.name}; "
                    + suggest(key, (name for name in parameters if name not in facts))
                )
        arguments = {key: value for key, value in facts.items() if key in parameters}
        arguments |= {key: self._built(key, value) for key, value in self.options.items()}
        for key, default in parameters.items():
            if default is inspect.Parameter.empty and key not in arguments:
                raise DminimaxError(f"{self.name} needs {self.group}.{key}")
        return arguments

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
        return {"_target_": self.name, **defaults, **self.options}

    def _built(self, key: str, value: Any) -> Any:
        """An option with a `_target_` of its own, such as a model, is built first."""
        if not (isinstance(value, Mapping) and "_target_" in value):
            return value
        from hydra.errors import InstantiationException
        from hydra.utils import instantiate

        try:
            return instantiate(value, _convert_="all")
        except InstantiationException as error:
            cause = " ".join(str(error.__cause__ or error).split())
            raise DminimaxError(f"{self.group}.{key} cannot be built: {cause}") from error


def _locate(group: str, name: object) -> Any:
    try:
        target = pkgutil.resolve_name(str(name))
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
        elif parameter.kind is not parameter.VAR_POSITIONAL:
            defaults[name] = parameter.default
    return defaults, takes_any


def _is_plain(value: object) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_plain, value))
    return value is None or type(value) in (bool, int, float, str)
