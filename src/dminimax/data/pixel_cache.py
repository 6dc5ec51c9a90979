"""Decoded images kept on disk, so that workers and later runs share one decoding."""

import hashlib
import os
from pathlib import Path

import numpy as np

from dminimax.data.images import ImageFiles

FEWEST_IMAGES = 5000  # fewer decode in a second or so


def cached_pixels(root: Path, images: ImageFiles) -> np.ndarray:
    """All the images of the folder `root`, mapped from the cache where there is one."""
    if len(images.files) < FEWEST_IMAGES:
        return images.read_all()
    try:
        home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        folder = Path(home) / "dminimax" / _digest(str(root.resolve()))
        stamps = [(stat.st_size, stat.st_mtime_ns) for stat in map(os.stat, images.files)]
        return _load_or_decode(folder, _digest((images, stamps)), images)
    except (OSError, RuntimeError):  # no home, a read-only one, or a full disk
        return images.read_all()


def _load_or_decode(folder: Path, version: str, images: ImageFiles) -> np.ndarray:
    from filelock import FileLock

    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    file = folder / f"{version}.npy"
    with FileLock(folder / "lock"):
        try:
            return np.asarray(np.load(file, mmap_mode="r"))
        except (FileNotFoundError, EOFError, ValueError):  # absent, or cut short
            pixels = images.read_all()
        for outdated in folder.glob("*.npy"):
            outdated.unlink()
        np.save(file, pixels)
        return np.asarray(np.load(file, mmap_mode="r"))


def _digest(value: object) -> str:
    return hashlib.blake2b(ascii(value).encode(), digest_size=12).hexdigest()
