"""Sums of real numbers as sums of integers, which is what masks can hide.

A short vector is written out in full, so its sum is exact. A long one is rounded block by block,
to a scale that a first sum finds. docs/privacy.md states the rounding.
"""

import secrets
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

AddUp = Callable[[np.ndarray], np.ndarray]
"""The total of all seats' vectors of integers. It may write over its argument."""

_MOST_IN_FULL, _BLOCK, _MOST_AT_ONCE = 2**11, 2**10, 2**24
_DIGITS, _BITS, _LEAST_EXPONENT = 12, 40, -192  # the other bits of a word are for the carries
_UNITS = np.ldexp(1.0, _LEAST_EXPONENT + _BITS * np.arange(_DIGITS))
# By the width of a float: a block with a larger bound would round its small values away.
_MOST_BOUND = {4: 2.0**12, 8: 2.0**40}


def total_of(tensor: Tensor, add_up: AddUp) -> Tensor:
    wide = torch.promote_types(tensor.dtype, torch.float32)
    wide = wide if tensor.is_floating_point() else torch.int64
    values = tensor.detach().to("cpu", wide, copy=True).flatten().numpy()
    if not tensor.is_floating_point():
        values = add_up(values)
    elif len(values) <= _MOST_IN_FULL:
        values = in_full(values, add_up)
    else:
        for start in range(0, len(values), _MOST_AT_ONCE):
            part = values[start : start + _MOST_AT_ONCE]
            part[:] = _in_blocks(part, add_up)
    return torch.from_numpy(values).to(tensor).view(tensor.shape)


def in_full(values: np.ndarray, add_up: AddUp) -> np.ndarray:
    """From 2⁻¹⁹² to 2²⁸⁸. The last word counts what is infinite, and NaN as both infinities."""
    rest = values.astype(np.float64)
    limit = _UNITS[-1] * 2.0**_BITS
    above, below = ~(rest < limit), ~(rest > -limit)
    rest[above | below] = 0
    words = np.empty((_DIGITS + 1, len(rest)), np.int64)
    words[-1] = above + (below.astype(np.int64) << 32)
    for digit in reversed(range(_DIGITS)):
        words[digit] = whole = np.trunc(rest / _UNITS[digit])
        rest -= whole * _UNITS[digit]
    # Written in one of many ways, or the digits' totals would say more than the numbers' total.
    lent = np.random.default_rng(secrets.randbits(128)).integers(-4096, 4096, words[2:].shape)
    words[:-2] += lent << _BITS
    words[1:-1] -= lent
    *digits, flags = add_up(words.ravel()).reshape(words.shape)
    for digit in range(_DIGITS - 1):
        carry = (digits[digit] + 2 ** (_BITS - 1)) >> _BITS
        digits[digit] -= carry << _BITS
        digits[digit + 1] += carry
    total = sum(digit * unit for digit, unit in zip(digits, _UNITS, strict=True))
    above, below = flags % 2**32 > 0, flags >> 32 > 0
    return np.select([above & below, above, below], [np.nan, np.inf, -np.inf], total)


def _in_blocks(values: np.ndarray, add_up: AddUp) -> np.ndarray:
    blocks = np.pad(values, (0, -len(values) % _BLOCK)).reshape(-1, _BLOCK)
    bounds = in_full(np.maximum(blocks.max(1), -blocks.min(1)), add_up)
    is_wild = ~(bounds < _MOST_BOUND[values.itemsize])
    wild = in_full(blocks[is_wild].ravel(), add_up) if is_wild.any() else np.empty(0)
    blocks[is_wild], bounds[is_wild] = 0, 1
    exponents = np.frexp(bounds)[1] - (8 * values.itemsize - 2)
    units = np.ldexp(1.0, exponents.clip(min=np.finfo(values.dtype).minexp))[:, None]
    blocks /= units.astype(values.dtype)
    words = add_up(np.rint(blocks, out=blocks).astype(f"i{values.itemsize}").ravel())
    np.multiply(words.reshape(blocks.shape), units, out=blocks, casting="same_kind")
    blocks[is_wild] = wild.reshape(-1, _BLOCK)
    return blocks.ravel()[: len(values)]
