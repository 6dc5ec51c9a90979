"""How sites that see only their own samples agree on one encoding, by names and by sums."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from dminimax.data import census, scaling
from dminimax.data.census import Counts, Total
from dminimax.data.corpus import Corpus
from dminimax.data.loading import Gather, together
from dminimax.data.names import listed
from dminimax.data.samples import Samples
from dminimax.data.schema import Schema, unite
from dminimax.data.shards import Splits
from dminimax.data.sharing import Noise, noisy_threshold, shareable
from dminimax.data.standardisation import indicators, standardisation
from dminimax.encoding import Encoding, Kinds
from dminimax.errors import DminimaxError

Agreement = dict[str, Any]
"""The "encoding" and the facts of "everybody". One that has just been reached has more."""


def _alone(value: Any) -> list[Any]:
    return [value]


@dataclass(frozen=True, kw_only=True)
class Channels:
    """All the ways by which a site's data has any effect on another before training.

    Args:
        gather: between processes that start together. `across` is between such sets.
        settle: gives the result of the work, or that which some site has already.
        is_apart: counts, notes and messages stay in their process.
        has_own_disk: one path may name another file for each node.
        earlier: the agreement of the run that this site resumes, if it may be alone in that.
    """

    gather: Gather = _alone
    across: Gather = _alone
    total: Total = np.asarray
    settle: Callable[[Callable[[], Agreement]], Agreement] = lambda work: work()
    is_apart: bool = False
    has_own_disk: bool = False
    earlier: Agreement | None = None
    min_rows: int = 5
    noise: Noise | None = None

    def together(self) -> AbstractContextManager[None]:
        return together(self.gather, keeps_errors=self.is_apart)


def united(corpora: Mapping[int, Corpus], known: Encoding | None, channels: Channels) -> Schema:
    """The schema that covers what may leave each node."""
    noisy, min_rows = None, channels.min_rows
    if channels.noise is not None:  # a site that comes later must not spend ε on names
        channels.across(None)
    with channels.together():
        if channels.noise is not None and corpora:
            noisy = noisy_threshold(next(iter(corpora.values())), known, min_rows, channels.noise)
        pairs = [(n, asdict(shareable(own, known, min_rows, noisy))) for n, own in corpora.items()]
    heard = [each for site in channels.across(channels.gather(pairs)) for each in site]
    schemas = [Schema(**fields) for fields in dict(p for pairs in heard for p in pairs).values()]
    schema = unite(schemas, known)
    if schemas[1:] and schemas[1].origin == schema.origin and not channels.has_own_disk:
        raise DminimaxError(f"every node would train on {schema.origin}: put {{node}} in data.path")
    return schema


def reach(
    schema: Schema,
    by_node: Mapping[int, Splits],
    terms: Mapping[int, Counts],
    nodes: int,
    weighting: str,
    known: Encoding | None,
    channels: Channels,
) -> Agreement:
    """`terms` are what the hosted nodes add to the network's counts."""
    total, noise, more = channels.total, channels.noise, dict[str, Any]()
    everybody = census.members_facts([*terms.values()], weighting, total)
    train = [splits["train"] for splits in by_node.values()]
    rows = everybody["training_rows"] = round(total(np.array([sum(map(len, train))], float))[0])
    kinds, table, target = schema.columns or {}, None, None
    if noise is not None and known and (known.standardisation or known.target):
        table, target = known.standardisation, known.target
    elif kinds or schema.is_regression:
        if noise is None:
            own = [scaling.moments_of(samples, kinds) for samples in train]
            moments = scaling.summed_moments(own, channels.min_rows, total)
            mean, scale = scaling.exact_scaling(moments)
            more |= {"moments": moments.tolist(), "kinds": kinds}
        else:
            mean, scale = _noisy(train, kinds, nodes, noise, total)
        if schema.is_regression:
            target = {"mean": float(mean[-1]), "scale": float(scale[-1])}
            mean, scale = mean[:-1], scale[:-1]
        table = standardisation(mean, scale, kinds) if kinds else None
        _check_scaled(schema, table["columns"] if table else {}, target)
    encoding, measured = census.encoding_from(schema, table, target, rows, known)
    if noise is None:
        counts = [census.count(splits, schema) for splits in by_node.values()]
        sums = census.checked_totals(schema, counts, total)
        more |= {"summary": census.summary(encoding, sums), "measured": measured.plain()}
    return {"encoding": encoding.plain(), "everybody": everybody, "notes": schema.notes} | more


def odd_columns(splits: Splits, agreed: Agreement, origin: str, min_rows: int) -> list[str]:
    """Notes on the columns in which a site differs from the others."""
    if "moments" not in agreed:
        return []
    kinds, everybody = agreed["kinds"], np.array(agreed["moments"])
    odd = scaling.oddities(scaling.moments_of(splits["train"], kinds), everybody, min_rows)
    columns = [(name, len(words)) for name, words in indicators(kinds).items() for _ in words]
    columns.append((agreed["encoding"]["label"] or "of the targets", 1))
    notes = {
        columns[place][0]: f"{origin}: the column {columns[place][0]} {cause}"
        for place, cause in odd.items()
        if columns[place][1] == 1 or "empty" in cause.split(",")[0]
    }
    return [*notes.values()]


def noisy_counts(counts: Mapping[int, Counts], noise: Noise) -> dict[int, Counts]:
    """Each node's are released once. Every later sum over some members is made of the same."""
    if not all(
        node in noise.kept and len(noise.kept[node][key]) == len(each[key])
        for node, each in counts.items()
        for key in ("labels", "cells")
    ):
        has_only_cells = bool(next(iter(counts.values()))["cells"])
        deviation = noise.release(1 if has_only_cells else 2**0.5)
        kept = {}
        for node, each in counts.items():
            noisy = {
                key: noise.added(np.array(each[key], np.float64), deviation).clip(min=1)
                for key in ("labels", "groups", "cells")
            }
            if has_only_cells:
                cells = noisy["cells"].reshape(len(each["groups"]), -1)
                noisy |= {"labels": cells.sum(0), "groups": cells.sum(1)}
            kept[node] = {key: values.tolist() for key, values in noisy.items()}
        noise.keep(kept)
    return {node: noise.kept[node] for node in counts}


def _noisy(
    train: list[Samples], kinds: Kinds, nodes: int, noise: Noise, total: Total
) -> tuple[np.ndarray, np.ndarray]:
    """Categories are neither centred nor scaled, which costs no privacy."""
    is_number = [kinds[name] is None for name, words in indicators(kinds).items() for _ in words]
    is_number += [True] * (train[0].targets is not None)
    mean, scale = np.zeros(len(is_number)), np.ones(len(is_number))
    if any(is_number):
        numbers: Kinds = {name: None for name, kind in kinds.items() if kind is None}
        values = [np.stack(scaling.columns_of(samples, numbers)) for samples in train]
        mean[is_number], scale[is_number] = scaling.noisy_scaling(values, nodes, noise, total)
    return mean, scale


def _check_scaled(schema: Schema, kinds: Kinds, target: dict[str, float] | None) -> None:
    unused = [name for name, kind in kinds.items() if kind == []]
    if (target and np.isnan(target["scale"])) or (kinds and len(unused) == len(kinds)):
        raise DminimaxError(
            "the sites have too few values to agree on a scale without giving them away; see "
            "privacy.min_rows, or raise privacy.epsilon"
        )
    if unused:
        cause = "these columns have too few values to be shared, and so count for nothing"
        schema.notes.append(f"{cause}: {listed(unused)}")
