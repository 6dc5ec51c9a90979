"""From a source and a partition to each hosted node's samples, agreed by all processes."""

import hashlib
import os
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from dminimax.data.corpus import Corpus
from dminimax.data.loading import Gather, load, together
from dminimax.data.partitions import Local, Partition, Split, assign, hold_out
from dminimax.data.samples import Samples
from dminimax.data.schema import Schema, conform, describe, unite
from dminimax.data.standardise import moments, pool, standardised
from dminimax.errors import DminimaxError, options_of
from dminimax.settings.options import (
    Count,
    checked,
)
from dminimax.settings.randomness import derive_seed

_NODE = "{node}"


@dataclass(frozen=True, kw_only=True)
class Shards:
    """The samples of this process's nodes, and counts for every node."""

    shape: tuple[int, ...]
    class_names: list[str]
    sizes: list[int]
    label_counts: list[list[int]]
    group_counts: list[list[int]]
    """By class, where the data has no group column."""
    bounded: bool
    """Whether the inputs are images in [0, 1]."""
    train: dict[int, Samples]
    test: dict[int, Samples]
    pooled_train: Samples | None = None
    pooled_test: Samples | None = None
    """The whole set, unless samples must stay on their nodes."""
    standardisation: dict[str, Any] | None
    """A table's inputs are (value − `mean`) / `scale`, for the columns named in `features`."""
    fingerprint: str
    """The same on every placement; it changes with the sizes, the labels or the partition."""


@checked
def distribute(
    source: Callable[..., Any],
    options: Mapping[str, Any],
    partition: Partition,
    *,
    nodes: Count,
    hosted: range,
    seed: int,
    gather: Gather,
) -> Shards:
    """Load `source(**options)` for the hosted nodes. Every process must call this.

    `gather` is an all-gather of plain values. If one process fails, all raise its error.
    """
    templates = [key for key, value in options.items() if _is_template(value)]
    if isinstance(partition, Local):
        if not templates:
            raise DminimaxError(
                f"partition=local needs {_NODE} in data.path, to give each node its own files"
            )
        own = {
            node: {**options, **{k: str(options[k]).replace(_NODE, str(node)) for k in templates}}
            for node in hosted
        }
        return _load_locally(source, own, nodes, seed, gather)
    if templates:
        raise DminimaxError(f"data.{templates[0]} has {_NODE} in it, which needs partition=local")
    with together(gather) as round_:
        corpus = load(source, options, seed)
        shards = _split(corpus, partition, nodes, hosted, seed)
        round_.mine = [shards.fingerprint]
    for rank, fingerprint in enumerate(round_.all):
        if fingerprint != round_.all[0]:
            raise DminimaxError(
                f"processes 0 and {rank} loaded different data from {corpus.origin}: give every "
                "host the same copy, or each node its own files with partition=local"
            )
    return shards


def _is_template(value: object) -> bool:
    return isinstance(value, str | os.PathLike) and _NODE in str(value)


def _split(corpus: Corpus, split: Split, nodes: int, hosted: range, seed: int) -> Shards:
    schema = describe(corpus)
    train, test = _train_and_test(conform(corpus, schema), seed)
    standardisation = pool([moments(train)], schema.columns) if schema.columns else None
    if standardisation:
        train, test = standardised(train, standardisation), standardised(test, standardisation)
    with options_of("partition"):
        owned = assign(split, train.labels, nodes, _rng(seed, "partition"))
    parts = [train.subset(indices) for indices in owned]
    tests = [_share(test, node, nodes) for node in range(nodes)]
    censuses = [_census(*pair, schema) for pair in zip(parts, tests, strict=True)]
    return Shards(
        **_totals(schema, censuses, np.concatenate(owned), train.labels, test.labels),
        train={node: parts[node] for node in hosted},
        test={node: tests[node] for node in hosted},
        pooled_train=train,
        pooled_test=test,
        standardisation=standardisation,
    )


def _load_locally(
    source: Callable[..., Any],
    options: dict[int, dict[str, Any]],
    nodes: int,
    seed: int,
    gather: Gather,
) -> Shards:
    with together(gather) as round_:
        corpora = {node: load(source, own, seed, node) for node, own in options.items()}
        round_.mine = [asdict(describe(corpus)) for corpus in corpora.values()]
    schemas = [Schema(**fields) for fields in round_.all]
    schema = unite(schemas)
    if nodes > 1 and schemas[1].origin == schema.origin:
        raise DminimaxError(f"every node would train on {schema.origin}: put {_NODE} in data.path")
    one_test_file = schema.test_origin and len({each.test_origin for each in schemas}) == 1

    train, test = {}, {}
    with together(gather) as round_:
        for node, corpus in corpora.items():
            train[node], test[node] = _train_and_test(conform(corpus, schema), seed, node)
            if one_test_file:
                test[node] = _share(test[node], node, nodes)
            sums = moments(train[node]) if schema.columns else None
            round_.mine.append((_census(train[node], test[node], schema), sums))
    censuses, all_sums = zip(*round_.all, strict=True)
    standardisation = pool(all_sums, schema.columns) if schema.columns else None
    if standardisation:
        train = {node: standardised(part, standardisation) for node, part in train.items()}
        test = {node: standardised(part, standardisation) for node, part in test.items()}
    return Shards(
        **_totals(schema, list(censuses)), train=train, test=test, standardisation=standardisation
    )


def _rng(*key: int | str) -> np.random.Generator:
    return np.random.default_rng(derive_seed(*key))


def _train_and_test(corpus: Corpus, *key: int) -> tuple[Samples, Samples]:
    if corpus.test is not None:
        return corpus.train, corpus.test
    kept, held = hold_out(corpus.train.labels, _rng(*key, "hold out"))
    return corpus.train.subset(kept), corpus.train.subset(held)


def _share(samples: Samples, node: int, nodes: int) -> Samples:
    return samples.subset(np.arange(node, len(samples), nodes))


def _census(train: Samples, test: Samples, schema: Schema) -> dict[str, list[int]]:
    """One node's histograms."""

    def count(values: np.ndarray, names: list[str]) -> list[int]:
        return np.bincount(values, minlength=len(names)).tolist()

    groups = train.labels if train.groups is None else train.groups
    return {
        "labels": count(train.labels, schema.class_names),
        "groups": count(groups, schema.group_names or schema.class_names),
        "test": count(test.labels, schema.class_names),
    }


def _totals(
    schema: Schema, censuses: list[dict[str, list[int]]], *identity: np.ndarray
) -> dict[str, Any]:
    """The fields of Shards that are the same on every process."""
    _check_test_classes(schema, censuses)
    names = schema.shape, schema.class_names, schema.group_names, schema.columns
    digest = hashlib.blake2b(ascii((names, censuses)).encode(), digest_size=16)
    for array in identity:
        digest.update(array.astype("<i8").tobytes())
    return {
        "shape": schema.shape,
        "class_names": schema.class_names,
        "sizes": [sum(census["labels"]) for census in censuses],
        "label_counts": [census["labels"] for census in censuses],
        "group_counts": [census["groups"] for census in censuses],
        "bounded": schema.bounded,
        "fingerprint": digest.hexdigest(),
    }


def _check_test_classes(schema: Schema, censuses: list[dict[str, list[int]]]) -> None:
    train, test = (np.sum([each[part] for each in censuses], 0) for part in ("labels", "test"))
    if test.any() and not test[train > 0].any():
        raise DminimaxError(
            f"{schema.test_origin or schema.origin}: the test classes, such as "
            f"{schema.class_names[test.argmax()]!r}, are none of the training classes, such as "
            f"{schema.class_names[train.argmax()]!r}"
        )
