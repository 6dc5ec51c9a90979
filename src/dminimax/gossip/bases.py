"""The directions in which a matrix is sketched next, which each node works out from the sums.

The last sum shows where most is waiting. But a steep direction that has just been sent has little
waiting, and it is the one that must not be late. So a quarter of a basis is *lasting*: the main
directions of all recent sums. Directions are rows here, in float64.
"""

import math

import numpy as np
import torch
from torch import Tensor

LASTING_SHARE = 4  # a rank over its lasting directions
_MEMORY = 0.95
_STIR = 1e-3  # of the sum's size
_NOISE_SIZE = 74  # that of a random signed byte


def noise(turn: int, values: int) -> Tensor:
    """Unlike torch's, this stream is the same in every release and on every machine."""
    raw = np.random.PCG64(turn).random_raw(-(-values // 8)).view(np.int8)
    return torch.from_numpy(raw[:values] + 0.5)


def next_basis(last: Tensor, lasting: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """From the `last` sum. It also returns the new `lasting` directions, each with its weight.

    The noise finds directions that the sums have never had. It also settles all that they leave
    open, signs included, which each host's rounding would do in its own way.
    """
    if not (length := last.norm().item()):
        return _orthonormal(noise), lasting
    sent = (last / length).add_(noise, alpha=_STIR / _NOISE_SIZE / math.sqrt(last.numel()))
    lasting = _strongest(torch.cat([lasting * (_MEMORY / length), sent]), len(lasting))
    steep = lasting / lasting.norm(dim=1, keepdim=True)
    waiting = _strongest(sent.addmm_(sent @ steep.T, steep, alpha=-1), len(sent) - len(steep))
    span = _orthonormal(torch.cat([steep, waiting]))
    return _orthonormal(noise @ span.T) @ span, lasting * length


def _strongest(rows: Tensor, count: int) -> Tensor:
    """The first right singular vectors, each times its singular value."""
    return torch.linalg.eigh(rows @ rows.T)[1][:, len(rows) - count :].T @ rows


def _orthonormal(rows: Tensor) -> Tensor:
    q, r = torch.linalg.qr(rows.T)
    return q.mul_(r.diagonal().sign()).T
