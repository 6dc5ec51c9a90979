"""Calling a source, so that a failure on one process is one message on all of them."""

import inspect
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, get_args

from dminimax.data.corpus import Corpus, Task
from dminimax.data.datasets import from_datasets
from dminimax.data.names import name_of, positions
from dminimax.data.recoding import as_list
from dminimax.data.samples import borrowed_generators
from dminimax.encoding import Encoding
from dminimax.errors import DminimaxError, FailedElsewhere, options_of
from dminimax.settings.options import check

Gather = Callable[[Any], list[Any]]
TRAINERS_OWN = ("_site", "_known", "_picks")
_LISTS = {"classes": ("labels", "class_names"), "groups": ("groups", "group_names")}


@contextmanager
def together(gather: Gather, *, keeps_errors: bool = False) -> Iterator[None]:
    """End the block with a gather, so that all processes fail if one does.

    With `keeps_errors` the others are not told the message, which may quote a cell.
    """
    failure, cause = None, None
    try:
        yield
    except Exception as error:  # whatever it is, the other processes are waiting
        failure, cause = _explain(error), error
    replies = gather(failure and ("kept" if keeps_errors else failure))
    if keeps_errors and failure:
        raise DminimaxError(failure) from cause
    for rank, theirs in enumerate(replies):
        if theirs is not None:
            shared = FailedElsewhere(f"rank {rank}") if keeps_errors else DminimaxError(theirs)
            raise shared from cause


def load(
    source: Callable[..., Any],
    options: Mapping[str, Any],
    seed: int,
    node: int | None = None,
    site: str | None = None,
    known: Encoding | None = None,
    picks: bool = False,
) -> Corpus:
    """`task`, `classes` and `groups` are options of every source.

    Args:
        site: the column that the partition follows.
        known: of the trained model that the data is for, if there is one.
        picks: whether to read that model's columns alone.
    """
    parameters, own = inspect.signature(source).parameters, dict(options)
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    task = own.get("task") if own.get("task") in get_args(Task) else None
    untaken = [key for key in ("task", *_LISTS) if key not in parameters and not takes_any]
    listed = {key: own.pop(key) for key in untaken if key in own}
    # Seeded, so that a user's random_split or generated data is the same on every process.
    with options_of("data"), borrowed_generators(seed, "load", str(node)):
        if "task" in listed:
            check("task", listed.pop("task"), Task)
        ours = dict(zip(TRAINERS_OWN, (site, known, picks), strict=True))
        corpus = source(**own, **{key: ours[key] for key in ours if key in parameters})
        if not isinstance(corpus, Corpus):
            name = getattr(source, "__name__", type(source).__name__)
            name = f"{source.__module__}.{name}" if name.isidentifier() else name
            origin = name if node is None else f"{name} on node {node}"
            corpus = from_datasets(corpus, origin, task, site)
    for key, given in listed.items():
        corpus = _with_listed(corpus, key, as_list(given))
    if task == "regression" and corpus.train.targets is None:
        raise DminimaxError(f"data.task cannot be regression: {corpus.origin} has only classes")
    if site is not None and corpus.site_names is None:
        raise DminimaxError(f"partition=by_column needs columns, and {corpus.origin} has none")
    return corpus


def _with_listed(corpus: Corpus, key: str, given: list[str]) -> Corpus:
    field, names, listed = *_LISTS[key], list(map(name_of, given))
    if not (own := getattr(corpus, names)) or corpus.train.targets is not None:
        raise DminimaxError(f"data.{key} has no effect: {corpus.origin} has no {key}")
    if (places := positions(own, listed)).min() < 0:
        raise DminimaxError(f"{corpus.origin} has {own[places.argmin()]!r}, which data.{key} lacks")
    parts = [replace(part, **{field: places[getattr(part, field)]}) for part in corpus.parts]
    changes: dict[str, Any] = {names: listed, f"has_stated_{key}": True}
    return replace(corpus, parts=parts, **changes)


def _explain(error: Exception) -> str:
    if isinstance(error, DminimaxError):
        return str(error)
    if isinstance(error, OSError) and error.filename:
        return f"cannot read {error.filename}: {error.strerror}"
    frame = traceback.extract_tb(error.__traceback__)[-1]
    place = f"{frame.filename}, line {frame.lineno}"
    return f"loading the data failed with {type(error).__name__}: {error} ({place})"
