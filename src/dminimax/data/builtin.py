"""The data sets known by name."""

import pickle
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import numpy as np

from dminimax.data.corpus import Corpus
from dminimax.data.samples import Samples
from dminimax.errors import DminimaxError
from dminimax.settings.options import Flag, checked

# What torchvision lets through for a file that is missing, cut short or of another format.
_UNREADABLE = (RuntimeError, OSError, ValueError, TypeError, AssertionError, pickle.PickleError)


def digits() -> Corpus:
    """scikit-learn's 1,797 handwritten digits of 8×8 pixels, which need no download."""
    # Read where it lies, as importing scikit-learn would cost every worker a second or two.
    table = distribution("scikit-learn").locate_file("sklearn/datasets/data/digits.csv.gz")
    rows = np.loadtxt(str(table), delimiter=",", dtype=np.int64)
    images = (rows[:, :-1].reshape(-1, 1, 8, 8) / 16).astype(np.float32)
    names = [str(digit) for digit in range(10)]
    parts = [Samples(images, rows[:, -1])]
    return Corpus(
        origin="digits", parts=parts, class_names=names, has_numbered_classes=True, bounded=True
    )


def mnist(*, root: str = "data", download: bool = False) -> Corpus:
    """MNIST, from `root`/MNIST/raw."""
    return _from_torchvision("MNIST", root, download)


def fashion_mnist(*, root: str = "data", download: bool = False) -> Corpus:
    """Fashion-MNIST, from `root`/FashionMNIST/raw."""
    return _from_torchvision("FashionMNIST", root, download)


def cifar10(*, root: str = "data", download: bool = False) -> Corpus:
    """CIFAR-10, from `root`/cifar-10-batches-py."""
    return _from_torchvision("CIFAR10", root, download)


@checked
def _from_torchvision(name: str, root: str, download: Flag) -> Corpus:
    from torchvision import datasets

    kind, folder = getattr(datasets, name), Path(str(root)).expanduser().absolute()
    if download:
        _download(kind, folder)
    try:
        train, test = kind(folder, train=True), kind(folder, train=False)
    except _UNREADABLE as error:
        raise DminimaxError(
            f"{name} is missing from {folder}, or damaged: set data.root to the folder that "
            "holds it, or data.download=true to fetch it"
        ) from error
    return Corpus(
        origin=f"{name} in {folder}",
        parts=[_samples(train), _samples(test)],
        class_names=[label.split(" - ")[0] for label in train.classes],  # MNIST's: "0 - zero"
        has_numbered_classes=True,
        bounded=True,
    )


def _download(kind: type, folder: Path) -> None:
    from filelock import FileLock

    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".download.lock"):  # every worker asks at once
            kind(folder, download=True)
    except _UNREADABLE as error:
        cause = " ".join(str(error).split())
        raise DminimaxError(
            f"could not download {kind.__name__} to data.root={folder}: {cause}"
        ) from error


def _samples(dataset: Any) -> Samples:
    pixels = np.asarray(dataset.data)
    images = pixels[:, None] if pixels.ndim == 3 else pixels.transpose(0, 3, 1, 2)
    return Samples(np.ascontiguousarray(images), dataset.targets)
