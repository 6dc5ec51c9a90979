"""What a node sends of its gradient: small tensors whole, and a low-rank sketch of each matrix.

With u the part of a matrix's gradients that the node has not yet sent, and an orthonormal Q that
all nodes share,

    u ← u + g        p = u·Q        u ← u − p·Qᵀ

and the optimizer is given p̄·Qᵀ, with p̄ the nodes' mean of p. The next Q follows from p̄, and is of
the matrix's other side. All a node does is linear in g, so only the mean gradient matters.
"""

import math
from collections.abc import Mapping, Sequence
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from dminimax.gossip.bases import LASTING_SHARE, next_basis, noise
from dminimax.gossip.codecs import Shapes
from dminimax.gossip.ranks import Matrix


class Sketches:
    """A node's *terms* are its p of each matrix, and then its u of all that is exact.

    `errors` has each player's u, with a row for each hosted node. A *side* is 0 or 1. Each p and
    Q is kept transposed, in which form a CPU multiplies them up to eight times as fast.
    """

    def __init__(
        self,
        errors: Mapping[str, Tensor],
        shapes: Mapping[str, Shapes],
        matrices: Sequence[Matrix],
    ) -> None:
        self._errors, self.matrices, first = errors, matrices, next(iter(errors.values()))
        self.rows, self._device = len(first), first.device
        self.dtype = reduce(torch.promote_types, (each.dtype for each in errors.values()))
        self._exact = [
            (player, columns)
            for player in errors
            for columns in _left_by([m for m in matrices if m.player == player], shapes[player])
        ]
        self.exact_sizes = [columns.stop - columns.start for _, columns in self._exact]
        self._wholes = [errors[player][:, columns] for player, columns in self._exact]

    def sizes(self, side: int) -> list[int]:
        return [matrix.shape[side] * matrix.rank for matrix in self.matrices]

    def lasting_sizes(self, side: int) -> list[int]:
        return [each.shape[side] * (each.rank // LASTING_SHARE) for each in self.matrices]

    def bases(
        self, earlier: Tensor, lasting: Tensor, side: int, turn: int
    ) -> tuple[list[Tensor], Tensor]:
        """From the `earlier` sum, which was of the other side, and the `lasting` directions, which
        it returns renewed. Both are zero at first."""
        sizes, kept, bases = self.sizes(1 - side), self.lasting_sizes(1 - side), []
        lasting = lasting.clone()
        for matrix, *parts in zip(
            self.matrices,
            earlier[: sum(sizes)].split(sizes),
            lasting[: sum(kept)].split(kept),
            noise(turn, sum(sizes)).split(sizes),
            strict=True,
        ):
            p, old, stir = (part.view(-1, matrix.shape[1 - side]) for part in parts)
            q, old[:] = next_basis(p, old, stir)
            bases.append(q.to(self._errors[matrix.player]))
        return bases, lasting

    def terms(self, bases: Sequence[Tensor], side: int) -> Tensor:
        """Node by node, so that its numbers do not depend on who else is hosted."""
        parts = [
            torch.stack([q @ matrix.of(row, side).T for row in self._errors[matrix.player]])
            for matrix, q in zip(self.matrices, bases, strict=True)
        ]
        return torch.cat([part.flatten(1) for part in (*parts, *self._wholes)], 1)

    def remove(self, sent: Tensor, bases: Sequence[Tensor], side: int) -> None:
        """What rounding has kept back stays in u."""
        parts = sent.to(self._device).split(self.sizes(side) + self.exact_sizes, 1)
        for matrix, q, part in zip(self.matrices, bases, parts, strict=False):
            for row, p in zip(self._errors[matrix.player], part.to(q), strict=True):
                matrix.of(row, side).addmm_(p.view(matrix.rank, -1).T, q, alpha=-1)
        for whole, part in zip(self._wholes, parts[len(bases) :], strict=True):
            whole.sub_(part)

    def split(self, values: np.ndarray, side: int) -> list[np.ndarray]:
        """Each matrix's p, or its Q of the other side."""
        parts = np.split(values, np.cumsum(self.sizes(side)))
        return [p.reshape(each.rank, -1) for each, p in zip(self.matrices, parts, strict=False)]

    def fade(self, matrix: Matrix, share: float) -> None:
        for row in self._errors[matrix.player] if share else ():
            matrix.of(row, 0).mul_(1 - share)

    def expand(
        self, means: Tensor, bases: Sequence[Tensor], side: int, gradients: Mapping[str, Tensor]
    ) -> None:
        """Into a vector for each player."""
        parts = means.to(self._device).split(self.sizes(side) + self.exact_sizes)
        for matrix, q, part in zip(self.matrices, bases, parts, strict=False):
            target = matrix.of(gradients[matrix.player], side)
            target.addmm_(part.to(q).view(matrix.rank, -1).T, q, beta=0)
        for (player, columns), part in zip(self._exact, parts[len(bases) :], strict=True):
            gradients[player][columns] = part


def _left_by(matrices: Sequence[Matrix], shapes: Shapes) -> list[slice]:
    """The columns of each tensor that are in none of the matrices."""
    taken, found, stop = {each.start: math.prod(each.shape) for each in matrices}, [], 0
    for shape in shapes:
        start, stop = stop + taken.get(stop, 0), stop + math.prod(shape)
        found += [slice(start, stop)] * (start < stop)
    return found
