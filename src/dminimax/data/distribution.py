"""From a source and a partition to each hosted node's samples, agreed by all processes."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dminimax.data import agreement, census, scaling
from dminimax.data.agreement import Agreement, Channels
from dminimax.data.corpus import Corpus
from dminimax.data.loading import load
from dminimax.data.partitions import (
    ByColumn,
    Local,
    Partition,
    Split,
    assign,
    follows_labels,
    hold_out,
)
from dminimax.data.schema import Schema, conform, describe, require_fit, unite
from dminimax.data.shards import Shards, Splits
from dminimax.data.standardisation import standardisation
from dminimax.encoding import Encoding
from dminimax.errors import DminimaxError, options_of
from dminimax.settings.randomness import derive_seed

_NODE = "{node}"
_PATHS = ("path", "test_path")


class _Dealt(NamedTuple):
    pooled: Splits
    owned: list[np.ndarray]
    parts: list[Splits]
    hosted: dict[int, Splits]


@dataclass(frozen=True, kw_only=True)
class Distribution:
    """Every process makes one, and calls `of`. If one of them fails, all do.

    Args:
        known: of a trained model, in whose terms the data is read.
        node_groups: how many there are, if each node is a group in place of the data's own.
        is_stratified: whether what is held out has its share of each class and group. Under
            privacy it must not, or one row's label would move other rows.
    """

    nodes: int
    hosted: range
    seed: int
    weighting: str = "equal"
    validation: float | None = None
    known: Encoding | None = None
    node_groups: int = 0
    is_stratified: bool = True
    channels: Channels = field(default_factory=Channels)

    def of(
        self,
        source: Callable[..., Any],
        options: Mapping[str, Any],
        partition: Partition,
        loaded: Corpus | None = None,
    ) -> Shards:
        """From `source(**options)`, unless that is `loaded` already."""
        templates = templates_in(options)
        if isinstance(partition, Local):
            if not (templates or self.channels.has_own_disk):
                raise DminimaxError(
                    f"partition=local needs {_NODE} in data.path, or a list of files, to give each "
                    "node its own"
                )
            shards = self._local(source, options)
        elif templates:
            raise DminimaxError(
                f"data.{templates[0]} names a file for each node, which needs partition=local"
            )
        else:
            with self.channels.together():
                site = partition.column if isinstance(partition, ByColumn) else None
                corpus = loaded or load(source, options, self.seed, site=site, known=self.known)
            shards = self._pooled(corpus, partition)
        with self.channels.together():
            shards = shards.encoded()
        return shards.grouped_by_node() if self.node_groups else shards

    def _pooled(self, corpus: Corpus, split: Split) -> Shards:
        with self.channels.together():
            schema = unite([describe(corpus, self.known)], self.known)
            shards = self._counted(self._dealt(corpus, split, schema), schema, corpus.site_names)
        for rank, identity in enumerate(identities := self.channels.gather(shards.identity)):
            if identity != identities[0]:
                raise DminimaxError(
                    f"processes 0 and {rank} loaded different data from {corpus.origin}: give "
                    "every host the same copy, or each node its own files with partition=local"
                )
        if not (self.channels.noise or self.channels.earlier):
            return shards
        # Under privacy, the model must say no more of the rows than if they were apart.
        corpora = {0: corpus} if 0 in self.hosted else {}
        agreed, encoding = self._agreed(corpora, lambda own: self._dealt(corpus, split, own).hosted)
        dealt = self._dealt(corpus, split, encoding)
        return replace(
            shards,
            by_node=dealt.hosted,
            pooled=dealt.pooled,
            encoding=encoding,
            measured=None,
            everybody=agreed["everybody"],
            terms=self._terms(dealt.hosted, encoding, agreed),
            notes=shards.notes + agreed.get("notes", []),
        )

    def _dealt(self, corpus: Corpus, split: Split, names: Schema | Encoding) -> _Dealt:
        if corpus.train.targets is not None and follows_labels(split):
            raise DminimaxError("regression has no classes to split by; choose iid or by_column")
        if self.hosted.stop > self.nodes:
            raise DminimaxError(
                "a site that is added later needs its own data: set partition=local"
            )
        pooled = self._splits(conform(corpus, names))
        train = pooled["train"]
        with options_of("partition"):
            keys = train.labels if train.sites is None else train.sites
            owned = assign(split, keys, self.nodes, _rng(self.seed, "partition"))
        parts = [
            {name: samples.share(node, self.nodes) for name, samples in pooled.items()}
            | {"train": train.subset(indices)}
            for node, indices in enumerate(owned)
        ]
        return _Dealt(pooled, owned, parts, {node: parts[node] for node in self.hosted})

    def _counted(self, dealt: _Dealt, schema: Schema, sites: list[str] | None) -> Shards:
        train, parts, table, target = dealt.pooled["train"], dealt.parts, None, None
        counts = [census.count(splits, schema) for splits in parts]
        sums = census.checked_totals(schema, counts, np.asarray)
        histograms = [{key: each[key] for key in sums} for each in counts]
        if schema.columns:
            moments = scaling.moments_of(replace(train, targets=None), schema.columns)
            table = standardisation(*scaling.pool([moments]), schema.columns)
        arrays = [np.concatenate(dealt.owned), train.labels, dealt.pooled["test"].labels]
        if train.targets is not None:
            mean, scale = scaling.pool([scaling.moments_of(own["train"], {}) for own in parts])
            target, arrays = {"mean": mean.item(), "scale": scale.item()}, [*arrays, train.targets]
        encoding, measured = census.encoding_from(schema, table, target, len(train), self.known)
        counts = [self._with_groups(node, each) for node, each in enumerate(counts)]
        keys, size = train.sites if sites else train.labels, len(sites or schema.class_names)
        owners = np.stack([np.bincount(keys[own], minlength=size) for own in dealt.owned])
        return Shards(
            by_node=dealt.hosted,
            pooled=dealt.pooled,
            encoding=encoding,
            measured=measured,
            everybody=census.members_facts(counts, self.weighting, None)
            | {"training_rows": len(train)},
            counts=dict(enumerate(counts)),
            identity={"the fingerprint of data": census.fingerprint(measured, histograms, arrays)},
            summary=census.summary(encoding, sums),
            notes=schema.notes,
            site_names=[[sites[i] for i in own.nonzero()[0]] for own in owners] if sites else None,
            owners=owners,
        )

    def _local(self, source: Callable[..., Any], options: Mapping[str, Any]) -> Shards:
        channels, known, files = self.channels, self.known, options.get("path")
        is_one_file = options.get("test_path") and "test_path" not in templates_in(options)
        shares_test_file = bool(is_one_file) and self.nodes > 1 and not channels.has_own_disk
        with channels.together():
            corpora = {
                node: load(source, options_of_node(options, node), self.seed, node, known=known)
                for node in self.hosted
            }

        def split(names: Schema | Encoding) -> dict[int, Splits]:
            by_node = {n: self._splits(conform(own, names), n) for n, own in corpora.items()}
            for node, own in by_node.items() if shares_test_file else ():
                own["test"] = own["test"].share(node, self.nodes)
            return by_node

        agreed, encoding = self._agreed(corpora, split)
        with channels.together():
            notes = {n: require_fit(own, encoding, is_site=True) for n, own in corpora.items()}
            by_node, counts = split(encoding), {}
            for node, own in by_node.items():
                counts[node], origin = census.count(own, encoding), corpora[node].origin
                notes[node] += agreement.odd_columns(own, agreed, origin, channels.min_rows)
        for theirs, told in channels.gather(({}, {}) if channels.is_apart else (counts, notes)):
            counts, notes = counts | theirs, notes | told
        sums = census.totals([*counts.values()], [*counts[self.hosted[0]]], np.asarray)
        totals = [agreed["everybody"][key] for key in ("class_counts", "group_counts")]
        said = [*(note for node in sorted(notes) for note in notes[node]), *agreed.get("notes", [])]
        # A site's resume has no census, so it compares its own data in place of the network's.
        measured = None if channels.has_own_disk else agreed.get("measured")
        return Shards(
            by_node=by_node,
            encoding=encoding,
            measured=measured and Encoding.read(measured, "the sites' encoding"),
            everybody=agreed["everybody"],
            counts={node: self._with_groups(node, counts[node]) for node in sorted(counts)},
            terms=self._terms(by_node, encoding, agreed),
            identity={"the totals of the data": census.fingerprint(encoding, totals)},
            own_fingerprint=_fingerprint(by_node, encoding) if channels.has_own_disk else None,
            summary=(self.hosted.stop <= self.nodes and agreed.get("summary"))
            or census.summary(encoding, sums, " here" * channels.is_apart),
            notes=[*dict.fromkeys(said)],
            shares_test_file=shares_test_file,
            site_names=[[Path(f).name] for f in files] if isinstance(files, list | tuple) else None,
        )

    def _agreed(
        self, corpora: Mapping[int, Corpus], split: Callable[[Schema], dict[int, Splits]]
    ) -> tuple[Agreement, Encoding]:
        channels, known = self.channels, self.known

        def reach() -> Agreement:
            schema = agreement.united(corpora, known, channels)
            with channels.together():
                by_node = split(schema)
            terms, nodes, weighting = self._terms(by_node, schema), self.nodes, self.weighting
            return agreement.reach(schema, by_node, terms, nodes, weighting, known, channels)

        agreed = channels.settle(lambda: channels.earlier or reach())
        return agreed, Encoding.read(agreed["encoding"], "the sites' encoding")

    def _terms(
        self,
        by_node: Mapping[int, Splits],
        names: Schema | Encoding,
        agreed: Agreement | None = None,
    ) -> dict[int, census.Counts]:
        counts = {node: census.count(splits, names) for node, splits in by_node.items()}
        sizes, noise = {n: len(own["train"]) for n, own in by_node.items()}, self.channels.noise
        # A founder with no counts has lost its folder, and must not release them again.
        if noise is not None and agreed and not noise.kept and self.hosted.stop <= self.nodes:
            shares = {"labels": "class_shares", "groups": "group_shares", "cells": "cell_shares"}
            facts = {key: np.ravel(agreed["everybody"][name] or []) for key, name in shares.items()}
            counts = {n: {key: (sizes[n] * facts[key]).tolist() for key in facts} for n in sizes}
        elif noise is not None:
            counts = agreement.noisy_counts(counts, noise)
        return {node: self._with_groups(node, each, sizes[node]) for node, each in counts.items()}

    def _with_groups(self, node: int, counts: census.Counts, size: int = 0) -> census.Counts:
        if not self.node_groups:
            return counts
        if node >= self.node_groups:
            raise DminimaxError(
                f"problem.groups=nodes has weights for {self.node_groups - self.nodes} sites that "
                "are added later, and all are taken"
            )
        own = (size or sum(counts["labels"])) if self.weighting == "samples" else 1
        groups = [own * (n == node) for n in range(self.node_groups)]
        return counts | {"groups": groups, "cells": []}

    def _splits(self, corpus: Corpus, *node: int) -> Splits:
        splits = dict(zip(("train", "test"), corpus.parts, strict=False))
        shares = (("test", 0.2, "hold out"), ("validation", self.validation, "validate"))
        for name, share, purpose in shares:
            if name not in splits and share is not None:
                train, is_first = splits["train"], self.known and self.known.has_first_split
                is_by_class = train.targets is None or train.groups is None
                strata = train.labels if is_by_class else train.groups
                groups = None if is_first else train.groups
                if not self.is_stratified:
                    strata, groups = np.zeros_like(strata), None
                kept, held = hold_out(strata, _rng(self.seed, *node, purpose), share, groups)
                splits |= {"train": train.subset(kept), name: train.subset(held)}
        return splits


def templates_in(options: Mapping[str, Any]) -> list[str]:
    """The options that name a file for each node."""
    return [
        key
        for key, value in options.items()
        if (isinstance(value, str | os.PathLike) and _NODE in str(value))
        or (key in _PATHS and isinstance(value, list | tuple))
    ]


def options_of_node(options: Mapping[str, Any], node: int) -> dict[str, Any]:
    own = dict(options)
    for key in templates_in(options):
        if not isinstance(files := options[key], list | tuple):
            own[key] = str(files).replace(_NODE, str(node))
        elif node < len(files):
            own[key] = files[node]
        else:
            raise DminimaxError(f"data.{key} lists {len(files)} files, so none for node {node}")
    return own


def _fingerprint(by_node: Mapping[int, Splits], encoding: Encoding) -> str:
    kinds = encoding.standardisation["columns"] if encoding.standardisation else {}
    (splits,) = by_node.values()
    moments = [f"{value:.6g}" for value in np.ravel(scaling.moments_of(splits["train"], kinds))]
    return census.fingerprint(encoding, (census.count(splits, encoding), moments))


def _rng(*key: int | str) -> np.random.Generator:
    return np.random.default_rng(derive_seed(*key))
