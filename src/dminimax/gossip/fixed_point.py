"""Real terms as integers on a scale that all nodes share, so that their sum is exact.

Only the sum has to fit the width. A node's own term may be far larger and wrap around, so the
scale follows the earlier sums, and not how the data is split. A check word for each tensor shows
a sum that has not fitted, which is then had again in 64 bits.

A tensor's *level* is the exponent of a power of two above its sums. It is counted from so far down
that a level of zero fits nothing, and so stands for one that is not known yet.
"""

from collections.abc import Callable, Sequence

import numpy as np

_LEAST_EXPONENT = -900
# By width, the bits that the largest recent sum takes up. The others are room for a spike.
_FILLED = {16: 12, 32: 25, 64: 44}
_FALL, _MOST_SLACK = 1 / 16, 5  # bits: of a level at each sum, and of a level above its sum


class FixedPoint:
    """For tensors side by side, with a row for each hosted node of up to `nodes`.

    `sections` has the sizes of some tensors, and their width in bits.
    """

    def __init__(self, sections: Sequence[tuple[Sequence[int], int]], nodes: int) -> None:
        self._sizes = np.array([size for sizes, _ in sections for size in sizes])
        self._filled = np.array([_FILLED[bits] for sizes, bits in sections for _ in sizes])
        self._starts, self._nodes = np.cumsum(self._sizes) - self._sizes, nodes
        self._sections = [(sum(sizes), bits) for sizes, bits in sections if sizes]
        self.tensors, self.values = len(self._sizes), int(self._sizes.sum())
        self.words = self.tensors + sum(-(-count * bits // 64) for count, bits in self._sections)
        self._weights = np.random.PCG64(0).random_raw(self.values).view(np.int64) | 1

    def encode(self, terms: np.ndarray, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows' sum of words, and the terms as they are rounded."""
        units = self._units(levels)
        fits = self._peaks(terms) <= units * (2.0**62 / self._nodes)  # so 64 bits hold the sum
        spread = units.repeat(self._sizes)
        too_large = 0 if fits.all() else terms * ~fits.repeat(self._sizes, 1)
        rounded = np.rint((terms - too_large) / spread)
        integers = rounded.astype(np.int64).sum(0)
        words, start = [self._checks(integers) + (~fits).sum(0)], 0
        for count, bits in self._sections:  # whole words are added, and `decode` undoes the carries
            lanes = np.zeros(count + -count % (64 // bits), np.int64)
            lanes[:count], start = integers[start : start + count], start + count
            words.append(lanes.reshape(-1, 64 // bits) @ _places(bits))
        return np.concatenate(words), rounded * spread + too_large

    def decode(self, words: np.ndarray, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From the network's sum of words: the sums, and for each tensor whether its are wrong."""
        lanes, start = [], self.tensors
        for count, bits in self._sections:
            stop, signs = start - (-count * bits // 64), (_places(bits) << (bits - 1)).sum()
            lanes.append(((words[start:stop] + signs) ^ signs).view(f"i{bits // 8}")[:count])
            start = stop
        integers = np.concatenate(lanes, dtype=np.int64)
        is_wrong = self._checks(integers) != words[: self.tensors]
        return integers * self._units(levels).repeat(self._sizes), is_wrong

    def mend(
        self,
        sums: np.ndarray,
        is_wrong: np.ndarray,
        terms: np.ndarray,
        add_up: Callable[[np.ndarray], np.ndarray],
        size: float | None = None,
    ) -> np.ndarray:
        """Replace the wrong sums, on the scale of `size` or of the nodes' typical term. `add_up`
        sums words over the network. Returns those tensors' floors: where the terms cancel so well
        that they would not fit at the sum's level, the least level at which they do."""
        wide = FixedPoint([(self._sizes[is_wrong].tolist(), 64)], self._nodes)
        columns, filled = is_wrong.repeat(self._sizes), self._filled[is_wrong]
        peaks = wide._peaks(terms := terms[:, columns])
        peaks = peaks if size is None else np.full_like(peaks, size)
        told = np.hstack([_level_of(peaks) * (peaks > 0), peaks > 0]).sum(0)
        totals, counts = add_up(told).reshape(2, -1)
        levels = totals // counts.clip(min=1)
        while is_wrong.any():
            sums[columns], is_wrong = wide.decode(add_up(wide.encode(terms, levels)[0]), levels)
            levels += 8 * is_wrong
        floors = levels + filled - 58 + self._nodes.bit_length()
        return floors * (wide._peaks(sums[columns]) < np.ldexp(1.0, floors + _LEAST_EXPONENT))

    def follow(self, sums: np.ndarray, levels: np.ndarray, floors: np.ndarray) -> None:
        """Bring the levels up to date. The floors fade, since the terms may have shrunk."""
        needed = _level_of(np.maximum(self._peaks(sums), self._units(levels) / 2))
        floors[:] = (floors - _FALL).clip(min=0)
        levels[:] = np.maximum(np.clip(levels - _FALL, needed, needed + _MOST_SLACK), floors)

    def _units(self, levels: np.ndarray) -> np.ndarray:
        return np.ldexp(1.0, np.ceil(levels).astype(int) + _LEAST_EXPONENT - self._filled)

    def _peaks(self, values: np.ndarray) -> np.ndarray:
        return np.maximum.reduceat(np.abs(values), self._starts, -1)

    def _checks(self, integers: np.ndarray) -> np.ndarray:
        return np.add.reduceat(integers * self._weights, self._starts)


def _places(bits: int) -> np.ndarray:
    return np.int64(1) << np.arange(0, 64, bits)


def _level_of(sizes: np.ndarray) -> np.ndarray:
    return (np.frexp(sizes)[1] - _LEAST_EXPONENT).clip(min=0)
