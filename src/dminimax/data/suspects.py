"""Numbers that are no measurements: ids, and codes that stand for a missing value."""

import itertools
import re

import numpy as np

_FEWEST_ROWS, _FEWEST_ROWS_IF_UNNAMED = 20, 100
_ID = re.compile(r"(?i:(^|[\W_])(id|uid|uuid)$|^id[\W_])|[a-z](Id|ID)$")
_SERIAL = re.compile(r"(?i)(^|[\W_])(no|nr|number|index|key|row|unnamed: 0)\.?$")
_REPEATED_DIGITS = re.compile(r"-?(([789])\2+|99+[78])(\.9+)?")
_MOST_CODES = 3


def are_ids(name: str, values: np.ndarray, labels: np.ndarray | None) -> bool:
    """By the column's name, or because they number rows that are in the order of their labels."""
    known = values[~np.isnan(values)]
    if len(known) <= _FEWEST_ROWS or (known % 1).any():
        return False
    count = len(np.unique(known))
    if count > _FEWEST_ROWS and (
        _ID.search(name) or (_SERIAL.search(name) and count == len(known))
    ):
        return True
    if labels is None or not count == len(values) >= _FEWEST_ROWS_IF_UNNAMED:
        return False
    means = np.bincount(labels, values) / np.bincount(labels).clip(min=1)
    is_serial = np.ptp(values) < 2 * count or np.ptp(np.diff(values)) == 0
    return bool(is_serial and means[labels].var() > (0.1 + 2 * len(means) / count) * values.var())


def wild_values(values: np.ndarray) -> list[float]:
    """A few values so far out that scaling would flatten the rest. One that looks like a code
    need not be as far."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    size, splits = len(distinct), itertools.product(range(_MOST_CODES, -1, -1), repeat=2)
    for low, high in splits if counts.sum() >= _FEWEST_ROWS else ():
        if not 0 < low + high <= min(_MOST_CODES, size - 2):
            continue
        rest, places = distinct[low : size - high], [*range(low), *range(size - high, size)]
        spans = np.maximum(rest[0] - distinct[places], distinct[places] - rest[-1]) / np.ptp(rest)
        if all(
            span > _least_distance(distinct[place], counts[place], rest)
            for place, span in zip(places, spans, strict=True)
        ):
            return distinct[places].tolist()
    return []


def _least_distance(value: float, count: int, rest: np.ndarray) -> float:
    """In multiples of the rest's range."""
    if value < 0 and count > 1 and (value % 100 in (0, 1) or value == -9):
        return 0.5 if rest[0] >= 0 and value < -9 else 2
    if _REPEATED_DIGITS.fullmatch(f"{value:.15g}"):
        return 2
    return 100 if len(rest) >= 10 else np.inf
