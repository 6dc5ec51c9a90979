"""The columns' means and scales from sums over the sites, exact or under differential privacy."""

from collections.abc import Sequence

import numpy as np

from dminimax.data.census import Total
from dminimax.data.samples import Samples
from dminimax.data.sharing import Noise
from dminimax.data.standardisation import features_of
from dminimax.encoding import Kinds

Moments = list[tuple[int, float, float]]
"""For each column, its count of values, their sum, and their squared distances from their mean."""
_AT_ONCE = 2**11  # values, whose sum is exact whatever their sizes
_LEAST_EXPONENT, _HALVINGS = -40, 7
_SURE = 3.0  # deviations of the noise


def columns_of(samples: Samples, kinds: Kinds) -> list[np.ndarray]:
    """Each feature's values, and then the targets."""
    targets = [] if samples.targets is None else [samples.targets.ravel()]
    return [*features_of(samples.inputs, kinds, samples.rows), *targets]


def moments_of(samples: Samples, kinds: Kinds) -> Moments:
    known = (values[~np.isnan(values)] for values in columns_of(samples, kinds))
    return [(len(v), float(v.sum()), float(v.var() * len(v)) if len(v) else 0.0) for v in known]


def pool(parts: Sequence[Moments]) -> tuple[np.ndarray, np.ndarray]:
    """The means and deviations, by Chan's formula, which stays exact where a mean is huge."""
    counts, sums, squares = np.moveaxis(np.array(parts, dtype=np.float64), 2, 0)
    total = counts.sum(0).clip(min=1)
    mean = sums.sum(0) / total
    between = (counts * (sums / counts.clip(min=1) - mean) ** 2).sum(0)
    return mean, _scale(total, mean, squares.sum(0) + between)


def summed_moments(nodes: Sequence[Moments], min_rows: int, total: Total) -> np.ndarray:
    """Rows of counts, means and squared distances. A node with few values in a column adds none."""
    counts, sums, squares = np.moveaxis(np.array(nodes, dtype=np.float64), 2, 0)
    counts, sums, squares = (each * (counts >= min_rows) for each in (counts, sums, squares))
    count, whole = _in_pieces(np.stack([counts.sum(0), sums.sum(0)]), total)
    mean = whole / count.clip(min=1)
    own = squares + counts * (sums / counts.clip(min=1) - mean) ** 2
    return np.stack([count, mean, _in_pieces(own.sum(0), total)])


def oddities(own: Moments, everybody: np.ndarray, min_rows: int) -> dict[int, str]:
    """By column, what sets a site's values apart from those of all the others."""
    found = {}
    for column, ((count, whole, square), (rows, centre, spread)) in enumerate(
        zip(own, everybody.T, strict=True)
    ):
        counted = count * (count >= min_rows)
        if (others := rows - counted) < min_rows:
            continue
        if not count:
            found[column] = "is empty here, but not at the other sites"
        if not counted:
            continue
        mean, deviation = whole / count, (square / count) ** 0.5
        theirs = (rows * centre - whole) / others
        between = count * (mean - centre) ** 2 + others * (theirs - centre) ** 2
        variance = (spread - square - between) / others
        usual = variance**0.5 if variance > 1e-9 * spread / others else 0.0
        low, high = sorted((abs(mean), abs(theirs)))
        is_far = high > 2 * low and abs(mean - theirs) > 2 * max(usual, deviation)
        # Five equal values may be chance, where most of the others' are equal too.
        if deviation <= 1e-10 * abs(mean) and usual and count * abs(mean - theirs) > 3 * usual:
            found[column] = (
                f"is {mean:g} throughout, but varies at the other sites. If that stands for a "
                "missing value, empty those cells"
            )
        elif deviation and usual and (is_far or not 0.1 < deviation / usual < 10):
            found[column] = (
                f"is {mean:.3g} ± {deviation:.2g} here, but {theirs:.3g} ± {usual:.2g} at the "
                "other sites. Check that all use the same unit"
            )
    return found


def noisy_scaling(
    nodes: Sequence[np.ndarray], count: int, noise: Noise, total: Total
) -> tuple[np.ndarray, np.ndarray]:
    """The means and scales of [column, row] matrices, of which the network has `count`.

    No bounds are known, so a bisection first finds a power of two above most of each column's
    values. A column with too few values for that gets the scale NaN.
    """
    columns = len(nodes[0])
    deviation = noise.release((columns * _HALVINGS) ** 0.5)
    exponents = np.full(columns, _LEAST_EXPONENT + 2**_HALVINGS - 1)
    for halving in reversed(range(_HALVINGS)):
        bounds = np.ldexp(1.0, exponents - 2**halving)[:, None]
        votes = [np.nansum(np.where(abs(v) > bounds, -1, abs(np.sign(v))), 1) for v in nodes]
        lead = total(np.sum([noise.added(each, deviation) for each in votes], 0))
        exponents -= 2**halving * (lead > _SURE * deviation * count**0.5)
    bounds = np.ldexp(2.0, exponents)
    deviation = noise.release((3 * columns) ** 0.5)
    clipped = [(values / bounds[:, None]).clip(-1, 1) for values in nodes]
    sums = [np.nansum([~np.isnan(each), each, each**2], 2) for each in clipped]
    rows, first, second = total(np.sum([noise.added(each, deviation) for each in sums], 0))
    blur = deviation * count**0.5 / rows.clip(min=1)
    mean = (first / rows.clip(min=1)).clip(-1, 1)
    variance = np.maximum(second / rows.clip(min=1) - mean**2, blur).clip(max=1)
    is_found = (exponents < _LEAST_EXPONENT + 2**_HALVINGS - 1) & (second > blur * rows.clip(min=1))
    return mean * bounds, np.where(is_found, variance**0.5 * bounds, np.nan)


def exact_scaling(moments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From `summed_moments`. A column to which no site has added gets the scale NaN."""
    count, mean, squares = moments
    return mean, np.where(count > 0, _scale(count, mean, squares), np.nan)


def _scale(counts: np.ndarray, means: np.ndarray, squares: np.ndarray) -> np.ndarray:
    scale = np.sqrt(squares / counts.clip(min=1))
    return np.where(scale <= 1e-10 * np.abs(means), 1, scale)  # constant, but for rounding


def _in_pieces(values: np.ndarray, total: Total) -> np.ndarray:
    pieces = np.split(values.ravel(), range(_AT_ONCE, values.size, _AT_ONCE))
    return np.concatenate([total(piece) for piece in pieces]).reshape(values.shape)
