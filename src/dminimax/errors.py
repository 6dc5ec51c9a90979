"""The errors that users are meant to read, and the phrases that their messages share."""

import difflib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager


class DminimaxError(ValueError):
    """Bad input or a failed run. The message names the cause; the CLI prints it alone."""

    exit_code = 1


class OptionError(DminimaxError):
    """One option is at fault. The message starts with its name, which the CLI qualifies."""


class LostContact(DminimaxError):
    """Another process stopped answering, so the process group is of no further use."""


class FailedElsewhere(DminimaxError):
    """Another site has failed, and its message stays there."""

    def __init__(self, who: str) -> None:
        super().__init__(f"{who} has failed; its own output says why")


class Diverged(DminimaxError):
    """Gradients or parameters are no longer finite. It is raised on every rank."""

    exit_code = 3


class NoQuorum(DminimaxError):
    """Too few of the listed sites are there to take a step."""

    exit_code = 4


@contextmanager
def options_of(group: str) -> Iterator[None]:
    """Name the config group in messages about its options."""
    try:
        yield
    except OptionError as error:
        raise DminimaxError(f"{group}.{error}") from error


def require_one_of(name: str, value: object, choices: Iterable[str]) -> None:
    """For choices that are known only at run time."""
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


@contextmanager
def requiring(extra: str) -> Iterator[None]:
    """Around the import of a library that one of the package's extras brings."""
    try:
        yield
    except ImportError as error:
        raise DminimaxError(
            f"this needs {error.name or extra}, which cannot be imported. In a clone of dminimax, "
            f'install it with: pip install ".[{extra}]"'
        ) from error


def first_line(error: BaseException) -> str:
    """Of another library's message, which may run to a page."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)[:300].rstrip(".")
