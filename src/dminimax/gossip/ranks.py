"""Which tensors are sketched, and at what rank."""

import math
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from torch import Tensor

from dminimax.gossip.codecs import Shapes

_SMALL_PLAYER = 2**14  # values, up to which all of a player is exact
_SMALL_TENSOR = 2**10
_THIN = 8  # rows or columns, up to which a matrix counts as a vector
_LONGEST_VECTOR = 2**16  # a longer one is folded into a square
_USUAL_RANK, _RANKS = 8, (64, 48, 32, 24, 16, 12, 8, 7, 6, 5, 4)
_FREE_BYTES = 48_000  # of a sum that four nodes still send whole
_MOST_COMPRESSION = 128  # of a matrix's values at the usual rank, which grows to keep to this
# A node sends twice a sum's size, and exact Adam 8 bytes a parameter. This is under a fiftieth.
_BYTES_A_PARAMETER, _LEAST_BYTES = 0.075, 75_000


class Matrix(NamedTuple):
    """Of a player's columns, from `start` on. Its shape has made `rank` of the model's `base`."""

    player: str
    start: int
    shape: tuple[int, int]
    rank: int
    base: int

    def of(self, vector: Tensor, side: int) -> Tensor:
        view = vector[self.start : self.start + math.prod(self.shape)].view(self.shape)
        return view.T if side else view


def choose_matrices(
    shapes: Mapping[str, Shapes],
    is_exact: Mapping[str, Sequence[bool]],
    rank: int | Literal["auto"],
) -> list[Matrix]:
    """By player. Under "auto", a small model gets more than the usual rank, since its bytes cost
    next to nothing, and one of many narrow layers gets less."""
    size = sum(math.prod(shape) for own in shapes.values() for shape in own)

    def at(base: int) -> list[Matrix]:
        return [m for name in shapes for m in _matrices(name, shapes[name], is_exact[name], base)]

    if rank != "auto":
        return at(rank)
    most_bytes = max(_LEAST_BYTES, _BYTES_A_PARAMETER * size)
    for base in _RANKS:
        matrices = at(base)
        saved = sum(4 * math.prod(m.shape) - m.rank * sum(m.shape) for m in matrices)
        if 4 * size - saved <= (_FREE_BYTES if base > _USUAL_RANK else most_bytes):
            return matrices
    return at(_USUAL_RANK)  # the bytes are out of reach, so no accuracy is given up for them


def most_momentum(matrix: Matrix, delay: int) -> float:
    """What a sketch leaves for later is a momentum already, and the more so at a low rank."""
    return max(0.0, 1 - _USUAL_RANK * (1 + delay) / matrix.base)


def _matrices(player: str, shapes: Shapes, is_exact: Sequence[bool], base: int) -> list[Matrix]:
    matrices, stop, total = [], 0, sum(map(math.prod, shapes))
    for shape, exact in zip(shapes, is_exact, strict=True):
        start, stop, size = stop, stop + math.prod(shape), math.prod(shape)
        if exact or size <= _SMALL_TENSOR or total <= _SMALL_PLAYER:
            continue
        rows, columns = shape[0], size // shape[0]
        if min(rows, columns) <= _THIN:
            if size <= _LONGEST_VECTOR:
                continue
            rows, columns = math.isqrt(size), size // math.isqrt(size)
        growth = 2 * rows * columns / (rows + columns) / (_USUAL_RANK * _MOST_COMPRESSION)
        rank = min(round(base * max(1, growth)), min(rows, columns) // 2)
        matrices.append(Matrix(player, start, (rows, columns), rank, base))
    return matrices
