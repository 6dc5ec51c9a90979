"""`dminimax.train`: the trainer for a script or a notebook."""

import inspect
import signal
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from dminimax.config.components import Prebuilt, recorded
from dminimax.config.composition import compose
from dminimax.config.keys import (
    COMPONENTS,
    SECTIONS,
    checked_config,
    choices,
    defaults,
    no_such_key,
    set_at,
)
from dminimax.data.samples import borrowed_generators
from dminimax.errors import Diverged, DminimaxError, NoQuorum, OptionError, require_one_of
from dminimax.launch import exits
from dminimax.launch.environment import UNSTEADY_OUT, agreed_time
from dminimax.launch.placing import Submission, launch


def train(problem: Any, data: Any = None, **keys: Any) -> dict[str, Any]:
    """Train as `dminimax train` does, and return the final metrics.

    Args:
        problem: a `Problem` class or instance, or a built-in one's name. Each node gets a copy.
        data: a Dataset, a (train, test) pair, a function that returns either, or a source's name.
        keys: those of the command line. A group such as `method` takes a name, an object, or a
            dict of options with a "name". Dotted keys work too: `**{"method.lr_x": 0.1}`.

    Example:
        dm.train(Mine, dataset, nodes=8, method=dm.methods.dadast_adam(1e-3), out="runs/first")
    """
    config, words = config_of({"problem": problem, "data": data, **keys})
    if config["out"] is None and config["resume"] == "auto":
        raise OptionError(UNSTEADY_OUT)
    out = Path("outputs", agreed_time()) if config["out"] is None else Path(config["out"])
    config["out"] = str(out.expanduser().absolute())
    advice = f'To continue, call it again with out={config["out"]!r} and resume="auto"'
    try:
        with borrowed_generators("train"):  # the caller's random numbers go on as they would have
            return launch(Submission(config, words, advice, built_in_only=True)) or {}
    except exits.Reported as failure:
        kinds = (kind for kind in (Diverged, NoQuorum) if kind.exit_code == failure.code)
        raise next(kinds, DminimaxError)("the run failed, as a worker has printed") from None
    except SystemExit as stop:
        if stop.code == 128 + signal.SIGINT:
            raise KeyboardInterrupt from None
        raise


def config_of(keys: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The defaults under these keys, and the keys as a command line's words."""
    values = _dotted(keys)
    # Hydra gets only the names of files in conf/, since it would convert or refuse objects.
    names = {key: name for key, name in values.items() if key in (*COMPONENTS, "links")}
    for group, name in names.items():
        require_one_of(group, name, choices(group))
    config = compose([_word(*item) for item in names.items()])
    for key, value in values.items():
        if key not in names:
            set_at(config, key.split("."), value)
    return checked_config(config), [_word(*item) for item in values.items()]


def _dotted(keys: Mapping[str, Any]) -> dict[str, Any]:
    """With the keys that a command line would have."""
    values: dict[str, Any] = {}
    for key, value in keys.items():
        if key in ("objective", "experiment"):
            raise OptionError(f"{key} has no effect in dminimax.train, which runs no sweep")
        if key.partition(".")[0] not in defaults():
            raise no_such_key(key)
        if key in COMPONENTS:
            name, options = _name_and_options(key, value)
            values |= {} if name is None else {key: name}
            values |= {f"{key}.{option}": each for option, each in options.items()}
        elif key in (*SECTIONS, "stepsizes") and isinstance(value, Mapping):
            values |= {f"{key}.{option}": each for option, each in value.items()}
        else:
            values[key] = value
    return values


def _name_and_options(group: str, value: Any) -> tuple[str | None, dict[str, Any]]:
    if isinstance(value, str) or value is None:
        return value or "none", {}
    if type(value) is dict:
        options = dict(value)
    elif isinstance(value, partial) and not value.args:
        options = {"_target_": value.func, **value.keywords}
    else:
        is_code = inspect.isclass(value) or inspect.isroutine(value)
        options = {"_target_": value if is_code else Prebuilt(value)}
    if "_target_" not in options:
        return options.pop("name", None), options
    return _built_in_problem(options["_target_"]) if group == "problem" else None, options


def _built_in_problem(target: Any) -> str | None:
    """Its file has its stepsizes, and perhaps other defaults."""
    given = recorded(type(target.value) if isinstance(target, Prebuilt) else target)
    for name, built_in in choices("problem").items():
        package, _, kind = str(built_in).rpartition(".")
        if str(given).startswith(f"{package}.") and given.endswith(f".{kind}"):
            return name
    return None


def _word(key: str, value: Any) -> str:
    """For the run's record of what was given. config.yaml has the values that may be long."""
    return f"{key}={'...' if isinstance(value, Mapping | list | tuple) else recorded(value)}"
