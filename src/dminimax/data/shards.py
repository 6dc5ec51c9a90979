"""From a source and a partition to each hosted node's samples, agreed by all processes."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from dminimax.data import census
from dminimax.data.corpus import Corpus
from dminimax.data.loading import Gather, load, together
from dminimax.data.partitions import (
    ByColumn,
    Local,
    Partition,
    Split,
    assign,
    follows_labels,
    hold_out,
)
from dminimax.data.samples import Samples
from dminimax.data.schema import Schema, conform, describe, unite
from dminimax.data.standardisation import Moments, encoded, moments, standardisation
from dminimax.encoding import Encoding, Standardisation
from dminimax.errors import DminimaxError, options_of
from dminimax.settings.options import Count, checked
from dminimax.settings.randomness import derive_seed

_NODE = "{node}"
Splits = dict[str, Samples]
"""The "train" and "test" samples, and perhaps those for "validation"."""


@dataclass(frozen=True, kw_only=True)
class Shards(census.Census):
    """The samples of this process's nodes, and counts for every node."""

    by_node: dict[int, Splits]
    pooled: Splits | None = None
    """The whole set, unless samples must stay on their nodes."""
    site_names: list[list[str]] | None = None
    """Each node's values of the column that the partition follows."""

    @property
    def train(self) -> dict[int, Samples]:
        return self.of("train")

    def of(self, split: str) -> dict[int, Samples]:
        return {node: splits[split] for node, splits in self.by_node.items()}

    def to_score(self, place: int, procs_per_node: int) -> dict[int, Splits]:
        """For one of a node's processes, so that no sample counts twice. The first tests."""
        return {
            node: {name: own.subset(np.arange(0)) if place else own for name, own in splits.items()}
            | {"train": _share(splits["train"], place, procs_per_node)}
            for node, splits in self.by_node.items()
        }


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
    validation: float | None = None,
    separate_disks: bool = False,
    known: Encoding | None = None,
    loaded: Corpus | None = None,
) -> Shards:
    """Load `source(**options)` for the hosted nodes. Every process must call this.

    `gather` is an all-gather of plain values. If one process fails, all raise its error. With
    `separate_disks`, one path may name another file for each node. The data is read in the terms
    of a trained model's `known` encoding, and not at all if it is `loaded` already.
    """
    templates = templates_in(options)
    if isinstance(partition, Local):
        if not (templates or separate_disks):
            raise DminimaxError(
                f"partition=local needs {_NODE} in data.path, to give each node its own files"
            )
        own = {node: options_of_node(options, node) for node in hosted}
        return _load_locally(source, own, nodes, seed, gather, validation, separate_disks, known)
    if templates:
        raise DminimaxError(f"data.{templates[0]} has {_NODE} in it, which needs partition=local")
    with together(gather) as round_:
        site = partition.column if isinstance(partition, ByColumn) else None
        corpus = loaded or load(source, options, seed, site=site, known=known)
        shards = _split(corpus, partition, nodes, hosted, seed, validation, known)
        round_.mine = [shards.fingerprint]
    for rank, fingerprint in enumerate(round_.all):
        if fingerprint != round_.all[0]:
            raise DminimaxError(
                f"processes 0 and {rank} loaded different data from {corpus.origin}: give every "
                "host the same copy, or each node its own files with partition=local"
            )
    return shards


def templates_in(options: Mapping[str, Any]) -> list[str]:
    paths = {key: value for key, value in options.items() if isinstance(value, str | os.PathLike)}
    return [key for key, value in paths.items() if _NODE in str(value)]


def options_of_node(options: Mapping[str, Any], node: int) -> dict[str, Any]:
    own = {key: str(options[key]).replace(_NODE, str(node)) for key in templates_in(options)}
    return {**options, **own}


def _split(
    corpus: Corpus,
    split: Split,
    nodes: int,
    hosted: range,
    seed: int,
    validation: float | None,
    known: Encoding | None,
) -> Shards:
    schema = unite([describe(corpus, known)], known)
    if schema.is_regression and follows_labels(split):
        raise DminimaxError("regression has no classes to split by; choose iid or by_column")
    pooled, measured = _splits(conform(corpus, schema), validation, known, seed), None
    if schema.columns:
        measured = _measured([moments(pooled["train"], schema.columns)], schema)
        pooled = _encoded(pooled, (known and known.standardisation) or measured)
    train = pooled["train"]
    with options_of("partition"):
        keys = train.labels if train.sites is None else train.sites
        owned = assign(split, keys, nodes, _rng(seed, "partition"))
    parts = [
        {name: _share(samples, node, nodes) for name, samples in pooled.items()}
        | {"train": train.subset(indices)}
        for node, indices in enumerate(owned)
    ]
    identity = [np.concatenate(owned), train.labels, pooled["test"].labels]
    identity += [] if train.targets is None else [train.targets]
    counts = [census.count(splits, schema) for splits in parts]
    return Shards(
        **census.total(schema, counts, measured, known, identity),
        by_node={node: parts[node] for node in hosted},
        pooled=pooled,
        site_names=[[names[i] for i in np.unique(own["train"].sites)] for own in parts]
        if (names := corpus.site_names)
        else None,
    )


def _load_locally(
    source: Callable[..., Any],
    options: dict[int, dict[str, Any]],
    nodes: int,
    seed: int,
    gather: Gather,
    validation: float | None,
    separate_disks: bool,
    known: Encoding | None,
) -> Shards:
    with together(gather) as round_:
        corpora = {
            node: load(source, own, seed, node, known=known) for node, own in options.items()
        }
        round_.mine = [(node, asdict(describe(corpus, known))) for node, corpus in corpora.items()]
    schemas = [Schema(**fields) for fields in dict(round_.all).values()]  # a node counts once
    schema = unite(schemas, known)
    if nodes > 1 and schemas[1].origin == schema.origin and not separate_disks:
        raise DminimaxError(f"every node would train on {schema.origin}: put {_NODE} in data.path")
    test_files = {each.test_origin for each in schemas}
    one_test_file = schema.test_origin and len(test_files) == 1 and not separate_disks

    by_node = {}
    with together(gather) as round_:
        for node, corpus in corpora.items():
            by_node[node] = splits = _splits(conform(corpus, schema), validation, known, seed, node)
            if one_test_file:
                splits["test"] = _share(splits["test"], node, nodes)
            sums = schema.columns and moments(splits["train"], schema.columns)
            round_.mine.append((node, (census.count(splits, schema), sums)))
    counts, all_sums = zip(*dict(round_.all).values(), strict=True)
    measured = None
    if schema.columns:
        measured = _measured(all_sums, schema)
        table = (known and known.standardisation) or measured
        with together(gather):
            by_node = {node: _encoded(splits, table) for node, splits in by_node.items()}
    return Shards(**census.total(schema, counts, measured, known), by_node=by_node)


def _measured(sums: Sequence[Moments], schema: Schema) -> Standardisation:
    table = standardisation(sums, schema.columns or {})
    return {**table, "units": schema.units, "missing": schema.missing}


def _rng(*key: int | str) -> np.random.Generator:
    return np.random.default_rng(derive_seed(*key))


def _splits(corpus: Corpus, validation: float | None, known: Encoding | None, *key: int) -> Splits:
    splits = {"train": corpus.train}
    if corpus.test is not None:
        splits["test"] = corpus.test
    for name, share, purpose in (("test", 0.2, "hold out"), ("validation", validation, "validate")):
        if name not in splits and share is not None:
            train = splits["train"]
            groups = None if known and known.has_first_split else train.groups
            kept, held = hold_out(train.strata, _rng(*key, purpose), share, groups)
            splits |= {"train": train.subset(kept), name: train.subset(held)}
    return splits


def _encoded(splits: Splits, table: Standardisation) -> Splits:
    return dict(zip(splits, encoded([*splits.values()], table), strict=True))


def _share(samples: Samples, node: int, nodes: int) -> Samples:
    return samples.subset(np.arange(node, len(samples), nodes))
