"""The error that users are meant to read, and the argument checks that raise it."""

import difflib
import math
import numbers
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager


class DminimaxError(ValueError):
    """Bad input or a failed run. The message names the cause; the CLI prints it alone."""


class OptionError(DminimaxError):
    """One option is at fault. The message starts with its name, which the CLI qualifies."""


class LostContact(DminimaxError):
    """Another process stopped answering, so the process group is of no further use."""


class Diverged(DminimaxError):
    """Gradients or parameters are no longer finite. It is raised on every rank."""


@contextmanager
def options_of(group: str) -> Iterator[None]:
    """Name the config group in messages about its options."""
    try:
        yield
    except OptionError as error:
        raise DminimaxError(f"{group}.{error}") from error


def check_number(
    name: str,
    value: object,
    *,
    at_least: float | None = None,
    above: float | None = None,
    below: float | None = None,
) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise OptionError(f"{name} must be a finite number, not {value!r}")
    number = float(value)
    if at_least is not None and number < at_least:
        raise OptionError(f"{name} must be at least {at_least}, not {value}")
    if above is not None and number <= above:
        raise OptionError(f"{name} must be above {above}, not {value}")
    if below is not None and number >= below:
        raise OptionError(f"{name} must be below {below}, not {value}")


def check_count(name: str, value: object, *, at_least: int = 1, at_most: int | None = None) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise OptionError(f"{name} must be a whole number, not {value!r}")
    check_number(name, value, at_least=at_least)
    if at_most is not None and int(value) > at_most:
        raise OptionError(f"{name} must be at most {at_most:,}, not {int(value):,}")


def check_flag(name: str, value: object) -> None:
    if not isinstance(value, bool):
        raise OptionError(f"{name} must be true or false, not {value!r}")


def check_choice(name: str, value: object, choices: Iterable[str]) -> None:
    choices = list(choices)
    if value not in choices:
        raise OptionError(f"{name} cannot be {value!r}; {suggest(value, choices)}")


def suggest(typed: object, choices: Iterable[str]) -> str:
    """The end of a message about an unknown name."""
    choices = list(choices)
    close = difflib.get_close_matches(str(typed), choices, n=1)
    listing = f"choose from {', '.join(choices)}" if choices else "there are none to choose from"
    return f"did you mean {close[0]}? Otherwise {listing}" if close else listing


def first_difference(
    ours: Mapping[str, object], theirs: Mapping[str, object]
) -> tuple[str, object, object] | None:
    """The first key on which two descriptions differ, and its two values."""
    for key in {**ours, **theirs}:
        if ours.get(key) != theirs.get(key):
            return key, ours.get(key, "none"), theirs.get(key, "none")
    return None
