"""Other data for a finished run to be evaluated on, in that run's own terms."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from dminimax.data import encoding
from dminimax.data.corpus import Corpus
from dminimax.data.samples import Samples
from dminimax.data.schema import conform, describe, gap_notes
from dminimax.data.sparse import SparseRows
from dminimax.errors import DminimaxError


def table_of(manifest: Mapping[str, Any]) -> dict[str, Any] | None:
    """A run's standardisation. In an older one, every column held numbers."""
    table = manifest.get("standardisation")
    return table and {"columns": dict.fromkeys(table["features"])} | table


def in_terms_of_run(
    corpora: Sequence[Corpus], manifest: Mapping[str, Any]
) -> tuple[list[Samples], list[str]]:
    """Each corpus's test samples, or all of them if it has no test set, and the notes on them."""
    known, table = manifest.get("data") or {}, table_of(manifest)
    parts, notes = [], []
    for corpus in corpora:
        if corpus.test is not None:
            origin = corpus.test_origin or corpus.origin
            corpus = replace(corpus, origin=origin, train=corpus.test, test=None)
        own = describe(corpus)
        if (own.columns is None) != (table is None):
            raise DminimaxError(f"only one of the run's data and {corpus.origin} is a table")
        schema = replace(
            own,
            class_names=manifest["class_names"],
            group_names=known.get("group_names", own.group_names),
            span=own.span and _span(corpus.train.inputs, known.get("span"), corpus.origin),
        )
        if (own.group_names is None) != (schema.group_names is None):
            raise DminimaxError(f"only one of the run's data and {corpus.origin} has groups")
        samples = conform(corpus, schema).train
        notes += corpus.notes
        if table and own.columns:
            encoding.unite_kinds([("the run", table["columns"]), (corpus.origin, own.columns)])
            notes += gap_notes(corpus.origin, samples.inputs, table["columns"])
            (samples,) = encoding.encoded([samples], table)
        shape = tuple(known.get("facts", {}).get("shape", samples.shape))
        if samples.shape != shape:
            raise DminimaxError(
                f"the run's inputs have the shape {shape}, but those of {corpus.origin} have "
                f"{samples.shape}"
            )
        parts.append(samples)
    return parts, notes


def _span(inputs: Any, known: Sequence[int] | None, origin: str) -> tuple[int, int]:
    assert isinstance(inputs, SparseRows)
    start, stop = known or inputs.span
    if inputs.span[0] < start or inputs.span[1] > stop:
        raise DminimaxError(f"{origin} has features outside the run's, {start} to {stop - 1}")
    return start, stop
