"""Randomness as a pure function of (seed, purpose, node, counter).

Nothing random depends on the rank or on what was drawn before, so a run gives the same
numbers on any placement, and a checkpoint needs only the counters.
"""

import hashlib
import random

import numpy as np
import torch


def derive_seed(*key: int | str) -> int:
    digest = hashlib.blake2b("/".join(map(str, key)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


def generator(*key: int | str) -> torch.Generator:
    return torch.Generator().manual_seed(derive_seed(*key))


def seed_globals(*key: int | str) -> None:
    """Seed the generators that users' code draws from: dropout, latents, augmentation."""
    seed = derive_seed(*key)
    # torch.manual_seed would also queue work for every device type not in use, at each call.
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed(seed)
    np.random.seed(seed % 2**32)
    random.seed(seed)
