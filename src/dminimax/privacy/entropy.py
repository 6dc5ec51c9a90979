"""Random numbers straight from the operating system. No seed can give them away."""

import os

import numpy as np
import torch
from torch import Tensor


def uniform(count: int) -> Tensor:
    """In (0, 1), as float64."""
    bits = np.frombuffer(os.urandom(8 * count), np.uint64) >> np.uint64(12)
    return torch.from_numpy((bits + 0.5) / 2**52)


def normal(shape: tuple[int, ...]) -> Tensor:
    return torch.special.ndtri(uniform(int(np.prod(shape)))).view(shape)


def poisson_sample(rows: int, rate: float) -> np.ndarray:
    """Each row is in it by a coin of its own, as the accountant assumes."""
    return np.flatnonzero(uniform(rows).numpy() < rate)
