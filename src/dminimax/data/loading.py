"""Calling a source, so that a failure on one process is one message on all of them."""

import inspect
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, get_args

from dminimax.data.corpus import Corpus, Task
from dminimax.data.datasets import from_datasets
from dminimax.data.samples import borrowed_generators
from dminimax.encoding import Encoding
from dminimax.errors import DminimaxError, options_of
from dminimax.settings.options import check

Gather = Callable[[Any], list[Any]]
TRAINERS_OWN = ("_site", "_known", "_picks")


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


def across_sites(within: Gather, between: Gather) -> Gather:
    """For `together`. A failure stays on its site, and the others wait for it to be put right."""

    def gather(reply: Any) -> list[Any]:
        own = within(reply)
        has_failed = any(failure is not None for failure, _ in own)
        return own if has_failed else [each for site in between(own) for each in site]

    return gather


def load(
    source: Callable[..., Any],
    options: Mapping[str, Any],
    seed: int,
    node: int | None = None,
    site: str | None = None,
    known: Encoding | None = None,
    picks: bool = False,
) -> Corpus:
    """`task` is an option of every source.

    Args:
        site: the column that the partition follows.
        known: of the trained model that the data is for, if there is one.
        picks: whether to read that model's columns alone.
    """
    parameters, own = inspect.signature(source).parameters, dict(options)
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    task = own.get("task") if own.get("task") in get_args(Task) else None
    # Seeded, so that a user's random_split or generated data is the same on every process.
    with options_of("data"), borrowed_generators(seed, "load", str(node)):
        if "task" in own and "task" not in parameters and not takes_any:
            check("task", own.pop("task"), Task)
        ours = dict(zip(TRAINERS_OWN, (site, known, picks), strict=True))
        corpus = source(**own, **{key: ours[key] for key in ours if key in parameters})
        if not isinstance(corpus, Corpus):
            name = getattr(source, "__name__", type(source).__name__)
            name = f"{source.__module__}.{name}" if name.isidentifier() else name
            origin = name if node is None else f"{name} on node {node}"
            corpus = from_datasets(corpus, origin, task, site)
    if task == "regression" and corpus.train.targets is None:
        raise DminimaxError(f"data.task cannot be regression: {corpus.origin} has only classes")
    if site is not None and corpus.site_names is None:
        raise DminimaxError(f"partition=by_column needs columns, and {corpus.origin} has none")
    return corpus


def _explain(error: Exception) -> str:
    if isinstance(error, DminimaxError):
        return str(error)
    if isinstance(error, OSError) and error.filename:
        return f"cannot read {error.filename}: {error.strerror}"
    frame = traceback.extract_tb(error.__traceback__)[-1]
    place = f"{frame.filename}, line {frame.lineno}"
    return f"loading the data failed with {type(error).__name__}: {error} ({place})"
