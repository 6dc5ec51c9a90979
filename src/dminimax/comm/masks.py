"""Pairwise masks that cancel in a sum (Bonawitz et al., CCS 2017, section 4.0.1).

Each pair of seats agrees on a key by X25519. One adds the key's stream to its words and the other
subtracts it, so only a sum over all seats means anything. No mask is ever recovered: a sum that
loses a seat is lost.
"""

import hashlib
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
import torch
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from torch import Tensor

from dminimax.comm.integers import total_of

# Beyond twice this many seats, each pairs with its nearest in a circle (Bell et al., CCS 2020).
_REACH = 16
_ZEROS = bytes(2**18)

Mask = Callable[[np.ndarray], np.ndarray]
"""Masks a vector of integers in place, and returns it."""


class MaskKey:
    """It lasts as long as its process, and is never stored."""

    def __init__(self) -> None:
        self._private = X25519PrivateKey.generate()
        self.public = self._private.public_key().public_bytes_raw().hex()

    def shared_with(self, public: str, occasion: str) -> bytes:
        secret = self._private.exchange(X25519PublicKey.from_public_bytes(bytes.fromhex(public)))
        return HKDF(hashes.SHA256(), 32, None, f"dminimax masks {occasion}".encode()).derive(secret)


class Masks:
    """Of the seats with these public keys, for an `occasion` that never comes again."""

    def __init__(self, key: MaskKey, publics: Sequence[str], occasion: str) -> None:
        seat, count = publics.index(key.public), len(publics)
        partners = {(seat + offset) % count for offset in range(-_REACH, _REACH + 1)} - {seat}
        self._pairs = [
            (np.add if seat < other else np.subtract, key.shared_with(publics[other], occasion))
            for other in partners
        ]
        self._sums: Counter[object] = Counter()

    def next(self, tag: object) -> Mask:
        """For the next sum with this tag. All seats must ask for the same ones."""
        self._sums[tag] += 1
        start = hashlib.sha256(f"{tag} {self._sums[tag]}".encode()).digest()[:16]

        def mask(words: np.ndarray) -> np.ndarray:
            step = len(_ZEROS) // words.itemsize
            for combine, key in self._pairs:
                stream = Cipher(algorithms.AES(key), modes.CTR(start)).encryptor()
                for part in (words[at : at + step] for at in range(0, len(words), step)):
                    drawn = stream.update(memoryview(_ZEROS)[: part.nbytes])
                    combine(part, np.frombuffer(drawn, words.dtype), out=part)
            return words

        return mask

    def total(self, tensor: Tensor, add_up: Callable[[Tensor], Tensor]) -> Tensor:
        """Over all seats, by one or more sums in which `add_up` gets only masked integers."""
        return total_of(
            tensor, lambda words: add_up(torch.from_numpy(self.next("sum")(words))).numpy()
        )


def unmasked(words: np.ndarray) -> np.ndarray:
    return words
