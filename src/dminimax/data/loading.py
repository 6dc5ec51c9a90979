"""Calling a source, so that a failure on one process is one message on all of them."""

import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from dminimax.data.corpus import Corpus
from dminimax.data.datasets import from_datasets
from dminimax.data.samples import borrowed_generators
from dminimax.errors import DminimaxError, options_of

Gather = Callable[[Any], list[Any]]


@dataclass
class Round:
    mine: list[Any] = field(default_factory=list)
    all: list[Any] = field(default_factory=list)


@contextmanager
def together(gather: Gather) -> Iterator[Round]:
    """End the block with one gather: of every process's `mine` into `all`, or of a failure."""
    round_, failure, cause = Round(), None, None
    try:
        yield round_
    except Exception as error:  # whatever it is, the other processes are waiting
        failure, cause = _explain(error), error
    replies = gather((failure, round_.mine))
    for failure, values in replies:
        if failure is not None:
            raise DminimaxError(failure) from cause
        round_.all += values


def load(
    source: Callable[..., Any], options: Mapping[str, Any], seed: int, node: int | None = None
) -> Corpus:
    # Seeded, so that a user's random_split or generated data is the same on every process.
    with options_of("data"), borrowed_generators(seed, "load", str(node)):
        loaded = source(**options)
        if isinstance(loaded, Corpus):
            return loaded
        name = f"{source.__module__}.{getattr(source, '__name__', type(source).__name__)}"
        return from_datasets(loaded, name if node is None else f"{name} on node {node}")


def _explain(error: Exception) -> str:
    if isinstance(error, DminimaxError):
        return str(error)
    if isinstance(error, OSError) and error.filename:
        return f"cannot read {error.filename}: {error.strerror}"
    frame = traceback.extract_tb(error.__traceback__)[-1]
    place = f"{frame.filename}, line {frame.lineno}"
    return f"loading the data failed with {type(error).__name__}: {error} ({place})"
