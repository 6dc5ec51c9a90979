"""Ways to split one training set over nodes: disjoint, complete, and no node empty."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated

import numpy as np
from pydantic import Field

from dminimax.errors import DminimaxError, OptionError
from dminimax.settings.options import Count, Positive, checked

Split = Callable[[np.ndarray, int, np.random.Generator], np.ndarray]
"""(labels, nodes, generator) -> the node that owns each sample."""


class Local:
    """Nothing to split: each node loads its own files."""


@dataclass(frozen=True)
class ByColumn:
    """A split of the column's values, where the others get the labels."""

    column: str

    def __call__(self, sites: np.ndarray, nodes: int, rng: np.random.Generator) -> np.ndarray:
        present, owners = np.unique(sites, return_inverse=True)
        if len(present) < nodes:
            raise OptionError(
                f"column {self.column} has {len(present)} values, which is too few for {nodes} "
                f"nodes; set nodes={len(present)}"
            )
        return owners % nodes


Partition = Split | Local


def iid() -> Partition:
    """Shuffle, and deal evenly."""
    return _deal


@checked
def dirichlet(*, alpha: Annotated[Positive, Field(lt=10**12)] = 0.5) -> Partition:
    """Split each class in proportions drawn from Dirichlet(alpha): smaller is more skewed."""
    return partial(_deal_by_dirichlet, alpha=alpha)


@checked
def by_label(*, classes_per_node: Count | None = None) -> Partition:
    """Give each node a few classes: by default two, or as many as leaves no class out."""
    return partial(_deal_by_label, per_node=classes_per_node)


def by_column(*, column: str) -> Partition:
    """A node for each value of a column, such as the site. Fewer nodes take the values in turn."""
    return ByColumn(str(column))


def local() -> Partition:
    """Each node reads only its own files, named by `{node}` in a path."""
    return Local()


def follows_labels(split: Split) -> bool:
    return isinstance(split, partial)


def assign(
    split: Split, labels: np.ndarray, nodes: int, rng: np.random.Generator
) -> list[np.ndarray]:
    """Each node's sample indices."""
    if nodes > len(labels):
        raise DminimaxError(f"nodes={nodes} is more than the {len(labels)} training samples")
    owners = split(labels, nodes, rng)
    sizes = np.bincount(owners, minlength=nodes)
    for empty in np.flatnonzero(sizes == 0):
        largest = sizes.argmax()
        owners[rng.choice(np.flatnonzero(owners == largest))] = empty
        sizes[largest] -= 1
        sizes[empty] += 1
    return np.split(owners.argsort(kind="stable"), sizes.cumsum()[:-1])


def hold_out(
    labels: np.ndarray,
    rng: np.random.Generator,
    share: float = 0.2,
    groups: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The indices that are kept, and those that are held out: this share of every class.

    The `groups` have their shares of each class's, and all are on both sides but those of a
    single sample.
    """
    held = np.zeros(len(labels), dtype=bool)
    for members in _shuffled_classes(labels, rng):
        places = np.arange(count := min(round(len(members) * share), len(members) - 1))
        if groups is not None:  # at even strides through the groups
            members = members[groups[members].argsort(kind="stable")]
            places = ((places + rng.random()) * len(members) / max(count, 1)).astype(np.int64)
        held[members[places]] = True
    for members in () if groups is None else _shuffled_classes(groups, rng):
        if held[members].all() or not held[members].any():
            held[members] = np.arange(len(members)) < min(
                max(1, round(len(members) * share)), len(members) - 1
            )
    return np.flatnonzero(~held), np.flatnonzero(held)


def deal_alike(keys: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """Each sample's node, so that the nodes share a key as they do in `owners`, which counts by
    node and key. A key that no node has gets -1."""
    nodes = np.full(len(keys), -1)
    for key in np.flatnonzero(owners.any(0)):
        members = np.flatnonzero(keys == key)
        # Steps of the golden ratio give each node its share of every stretch of a sorted file.
        places = (np.arange(len(members)) * (5**0.5 - 1) / 2 + 0.5) % 1
        nodes[members] = (owners[:, key].cumsum() / owners[:, key].sum()).searchsorted(
            places, "right"
        )
    return nodes


def _shuffled_classes(labels: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """The indices of each class that has any."""
    shuffled = rng.permutation(len(labels))
    by_class = shuffled[labels[shuffled].argsort(kind="stable")]
    return np.split(by_class, np.flatnonzero(np.diff(labels[by_class])) + 1)


def _deal(labels: np.ndarray, nodes: int, rng: np.random.Generator) -> np.ndarray:
    return rng.permutation(len(labels)) % nodes


def _deal_by_dirichlet(
    labels: np.ndarray, nodes: int, rng: np.random.Generator, *, alpha: float
) -> np.ndarray:
    owners = np.empty(len(labels), dtype=np.int64)
    for members in _shuffled_classes(labels, rng):
        counts = rng.multinomial(len(members), rng.dirichlet(np.full(nodes, alpha)))
        owners[members] = np.repeat(np.arange(nodes), counts)
    return owners


def _deal_by_label(
    labels: np.ndarray, nodes: int, rng: np.random.Generator, *, per_node: int | None
) -> np.ndarray:
    classes = _shuffled_classes(labels, rng)
    fewest = math.ceil(len(classes) / nodes)
    if per_node is None:
        per_node = min(max(2, fewest), len(classes))
    if not fewest <= per_node <= len(classes):
        raise OptionError(
            f"classes_per_node must be from {fewest} to {len(classes)} for {nodes} nodes to "
            f"hold the data's {len(classes)} classes, not {per_node}"
        )
    # Nodes have `per_node` seats each, and the classes take the seats in turn.
    seats = np.repeat(np.arange(nodes), per_node)
    owners = np.empty(len(labels), dtype=np.int64)
    for members, turn in zip(classes, rng.permutation(len(classes)), strict=True):
        owners[members] = np.resize(seats[turn :: len(classes)], len(members))
    return owners
