"""How sites that see only their own samples agree on one encoding, by names and by sums."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from dminimax.data import census, scaling
from dminimax.data.census import Counts, Total
from dminimax.data.loading import Gather, together
from dminimax.data.schema import Schema, unite
from dminimax.data.shards import Splits
from dminimax.data.sharing import Noise
from dminimax.data.standardisation import (
    features_of,
    indicators,
    moments_of,
    standardisation,
)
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

    def together(self) -> Any:
        return together(self.gather, keeps_errors=self.is_apart)


def united(own: Mapping[int, Schema], known: Encoding | None, channels: Channels) -> list[Schema]:
    """The schema that covers all nodes' shareable ones, and then those."""
    pairs = [(node, asdict(schema)) for node, schema in own.items()]
    heard = [each for site in channels.across(channels.gather(pairs)) for each in site]
    schemas = [Schema(**fields) for fields in dict(p for pairs in heard for p in pairs).values()]
    return [unite(schemas, known), *schemas]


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
    rows = total(np.array([sum(len(own["train"]) for own in by_node.values())], np.float64))
    everybody["training_rows"] = round(rows[0])
    kinds, table, target = schema.columns or {}, None, None
    if noise is not None and known and (known.standardisation or known.target):
        table, target = known.standardisation, known.target
    elif kinds or schema.is_regression:
        if noise is None:
            own = [own_moments(splits, kinds) for splits in by_node.values()]
            moments = scaling.summed_moments(own, channels.min_rows, total)
            (mean, scale), more["moments"] = scaling.exact_scaling(moments), moments.tolist()
            more["kinds"] = kinds
        else:
            mean, scale = _noisy(by_node, kinds, nodes, noise, total)
        if schema.is_regression:
            target = {"mean": float(mean[-1]), "scale": float(scale[-1])}
            mean, scale = mean[:-1], scale[:-1]
        table = standardisation(mean, scale, kinds) if kinds else None
        _check_scaled(schema, table["columns"] if table else {}, target)
    encoding, measured = census.encoding_from(
        schema, table, target, everybody["training_rows"], known
    )
    if noise is None:
        counts = [census.count(splits, schema) for splits in by_node.values()]
        sums = census.totals(counts, [key for key in counts[0] if key != "cells"], total)
        census.check_held_out(schema, sums)
        more |= {"summary": census.summary(encoding, sums), "measured": measured.plain()}
    return {"encoding": encoding.plain(), "everybody": everybody, "notes": schema.notes} | more


def own_moments(splits: Splits, kinds: Kinds) -> list[tuple[int, float, float]]:
    """Of each feature, and then of the target."""
    return [moments_of(values) for values in _columns(splits, kinds)]


def odd_columns(splits: Splits, agreed: Agreement, origin: str, min_rows: int) -> list[str]:
    """Notes on the columns in which a site differs from the others."""
    if "moments" not in agreed:
        return []
    kinds, everybody = agreed["kinds"], np.array(agreed["moments"])
    odd = scaling.oddities(own_moments(splits, kinds), everybody, min_rows)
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
    shapes = [{key: len(each[key]) for key in ("labels", "cells")} for each in counts.values()]
    if not all(
        node in noise.kept and all(len(noise.kept[node][key]) == size for key, size in own.items())
        for node, own in zip(counts, shapes, strict=True)
    ):
        has_only_cells = bool(shapes[0]["cells"])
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


def _columns(splits: Splits, kinds: Kinds) -> list[np.ndarray]:
    train = splits["train"]
    features = [*features_of(train.inputs, kinds, train.rows)] if kinds else []
    return features + ([] if train.targets is None else [train.targets.ravel()])


def _noisy(
    by_node: Mapping[int, Splits], kinds: Kinds, nodes: int, noise: Noise, total: Total
) -> tuple[np.ndarray, np.ndarray]:
    """Categories are neither centred nor scaled, which costs no privacy."""
    is_number = [kinds[name] is None for name, words in indicators(kinds).items() for _ in words]
    is_number += [True] * (next(iter(by_node.values()))["train"].targets is not None)
    mean, scale = np.zeros(len(is_number)), np.ones(len(is_number))
    if any(is_number):
        numbers: Kinds = {name: None for name, kind in kinds.items() if kind is None}
        values = [np.stack(_columns(splits, numbers)) for splits in by_node.values()]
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
        schema.notes.append(
            f"these columns have too few values to be shared, and so count for nothing: "
            f"{census.listed(unused)}"
        )
