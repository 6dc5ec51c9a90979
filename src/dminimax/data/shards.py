"""Each hosted node's samples, and what all processes agree on about the network's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np

from dminimax.data import census
from dminimax.data.partitions import deal_alike
from dminimax.data.samples import Samples
from dminimax.data.standardisation import matrix_of
from dminimax.encoding import Encoding
from dminimax.errors import DminimaxError

Splits = dict[str, Samples]
"""The "train" and "test" samples, and perhaps those for "validation"."""


@dataclass(frozen=True, kw_only=True)
class Shards:
    by_node: dict[int, Splits]
    pooled: Splits | None = None
    """The whole set, unless samples must stay on their nodes."""
    encoding: Encoding
    measured: Encoding | None
    """With the means and scales of this data, where `encoding` may have a trained model's."""
    everybody: dict[str, Any]
    """The `MEMBERS_FACTS` of all nodes, and their `training_rows`."""
    counts: dict[int, census.Counts]
    """Of the nodes whose counts this process may know."""
    terms: dict[int, census.Counts] | None = None
    """What the hosted nodes add to a sum over the members, where it takes one."""
    identity: dict[str, str]
    """Fingerprints by name, which are the same on every placement."""
    own_fingerprint: str | None = None
    """Of a site's own data. It never leaves."""
    summary: str
    notes: list[str]
    site_names: list[list[str]] | None = None
    """Each node's values of the column that the partition follows, or the name of its file."""
    owners: np.ndarray | None = None
    """Each node's training samples, counted by the class or column that the partition follows."""
    shares_test_file: bool = False
    """Whether the nodes have files of their own, but take turns on one test file."""

    @property
    def train(self) -> dict[int, Samples]:
        return self.of("train")

    def of(self, split: str) -> dict[int, Samples]:
        return {node: splits[split] for node, splits in self.by_node.items()}

    @property
    def label_counts(self) -> list[list[int] | None]:
        """By node, with None for those that this process may not know."""
        return [
            self.counts[n]["labels"] if n in self.counts else None
            for n in range(max(self.counts) + 1)
        ]

    @property
    def facts(self) -> dict[str, Any]:
        """What a problem's constructor may ask for."""
        own, names = self.encoding, self.encoding.class_names
        facts = {"shape": own.shape, "classes": len(names), "bounded": own.bounded}
        return facts | self.everybody | {"class_names": names, "target_scaling": own.target}

    def facts_of(
        self, members: Sequence[int], weighting: str, total: census.Total
    ) -> dict[str, Any]:
        """The `MEMBERS_FACTS` of these nodes. It may be a collective."""
        if self.terms is None:
            return census.members_facts([self.counts[node] for node in members], weighting, None)
        return census.members_facts([*self.terms.values()], weighting, total)

    def at_site(self, node: int) -> Splits:
        """With the held-out samples that are like this node's, and not just its turn to score."""
        if self.shares_test_file:
            raise DminimaxError(
                "one data.test_path does not say whose a row is, so no site can be judged on it. "
                "Give each site a test file of its own, or leave data.test_path out"
            )
        if self.pooled is None or self.owners is None:
            return self.by_node[node]
        splits = self.by_node[node]
        for name, samples in self.pooled.items():
            if name != "train":
                if self.site_names and samples.sites is None:
                    raise DminimaxError("the test data lacks the column that says whose a row is")
                keys = samples.sites if self.site_names else samples.labels
                own = samples.subset(np.flatnonzero(deal_alike(keys, self.owners) == node))
                splits = splits | {name: replace(own, node=splits["train"].node)}
        return splits

    def to_score(self, place: int, procs_per_node: int) -> dict[int, Splits]:
        """For one of a node's processes, so that no sample counts twice. The first tests."""
        return {
            node: {name: own.subset(np.arange(0)) if place else own for name, own in splits.items()}
            | {"train": splits["train"].share(place, procs_per_node)}
            for node, splits in self.by_node.items()
        }

    def encoded(self) -> "Shards":
        """With a table's columns as features. Subsets of one table go on sharing their storage."""
        if self.encoding.standardisation is None:
            return self
        matrix: Callable = cache(partial(matrix_of, standardised=self.encoding.standardisation))

        def encode(splits: Splits) -> Splits:
            return {name: replace(own, inputs=matrix(own.inputs)) for name, own in splits.items()}

        by_node = {node: encode(splits) for node, splits in self.by_node.items()}
        return replace(self, by_node=by_node, pooled=self.pooled and encode(self.pooled))

    def grouped_by_node(self) -> "Shards":
        """A sample's node takes the place of its group in a batch."""
        by_node = {
            node: {name: replace(own, node=node) for name, own in self.at_site(node).items()}
            for node in self.by_node
        }
        return replace(self, by_node=by_node)
