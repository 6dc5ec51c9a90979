"""What a source returns, and the naming of classes and files that all sources share."""

import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dminimax.data.samples import Samples
from dminimax.errors import DminimaxError, OptionError

MAX_CLASSES = 100_000
UNLABELLED = "unlabelled"


@dataclass(frozen=True, kw_only=True)
class Corpus:
    """A data set as loaded. Labels and groups are positions in the lists of names."""

    origin: str
    """The file, folder or function to name in messages."""
    train: Samples
    test: Samples | None = None
    test_origin: str | None = None
    """Set where the test data is a file of its own, which several nodes may share."""
    class_names: list[str]
    group_names: list[str] | None = None
    bounded: bool = False
    columns: list[str] | None = None
    """A table's feature names. Its inputs are float64 until they are standardised."""


def existing_path(option: str, value: object, *, folder: bool = False) -> Path:
    kind = "folder" if folder else "file"
    if not isinstance(value, str | os.PathLike) or value == "":
        raise OptionError(f"{option} must name a {kind}, not {value!r}")
    path = Path(value).expanduser()
    if not path.exists():
        raise OptionError(f"{option}: {path} does not exist")
    if not (path.is_dir() if folder else path.is_file()):
        raise OptionError(f"{option}: {path} is not a {kind}")
    return path


def as_number(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) and "_" not in text else None


def name_of(label: object) -> str:
    """One spelling for a label, so that 1, 1.0 and +1 are the same class in every file."""
    text = str(label).strip()
    number = as_number(text)
    if number is None or abs(number) >= 2**53:
        return text
    return str(int(number)) if number.is_integer() else str(number)


def in_order(names: Iterable[str]) -> list[str]:
    """The distinct names: numbers by value, then words alphabetically."""

    def rank(name: str) -> tuple[float, str, str]:
        number = as_number(name)
        return math.inf if number is None else number, name.casefold(), name

    return sorted(set(names), key=rank)


def positions(names: Iterable[str], among: Sequence[str]) -> np.ndarray:
    position = {name: index for index, name in enumerate(among)}
    return np.array([position[name] for name in names], dtype=np.int64)


def encode(origin: object, *parts: Iterable[object]) -> tuple[list[str], list[np.ndarray]]:
    """The names that these lists of labels use, and each list as positions among the names."""
    labels = [list(part) for part in parts]
    spelling = {label: name_of(label) for label in set().union(*labels)}
    names = in_order(spelling.values())
    check_class_count(origin, len(names))
    fractions = [name for name in names if (as_number(name) or 0) % 1]
    if len(fractions) > 20:
        raise DminimaxError(
            f"{origin}: the labels take {len(names):,} values such as {fractions[0]}, "
            "so they are measurements; labels must be classes"
        )
    return names, [positions(map(spelling.__getitem__, part), names) for part in labels]


def check_class_count(origin: object, count: int) -> None:
    if count > MAX_CLASSES:
        raise DminimaxError(f"{origin} has {count:,} classes; the limit is {MAX_CLASSES:,}")
