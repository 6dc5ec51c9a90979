"""The names of classes, groups and categories: which spellings are one, and their order."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np

from dminimax.errors import DminimaxError

MAX_CLASSES = 100_000
_MOST_FRACTIONS = 20
_CODE = re.compile(r"[+-]?0\d")  # 038 is a code, and not the number 38
_INITIALS = ({"y", "n"}, {"t", "f"}, {"m", "f"})


def as_number(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) and "_" not in text else None


def name_of(label: object) -> str:
    """One spelling for a label, so that 1, 1.0 and +1 are the same class in every file."""
    text = str(label).strip()
    number = as_number(text.replace("−", "-"))
    if number is None or abs(number) >= 2**53 or _CODE.match(text):
        return text
    return str(int(number)) if number.is_integer() else str(number)


def fold(name: str) -> str:
    """The same for two spellings that differ in letter case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def in_order(names: Iterable[str]) -> list[str]:
    """One spelling of each name: numbers by value, then words alphabetically."""

    def rank(name: str) -> tuple[float, str, str]:
        number = as_number(name)
        return math.inf if number is None else number, name.casefold(), name

    ordered = sorted(set(names), key=rank)
    # Single letters may be the classes of an alphabet, in which a and A are two.
    are_initials = set(map(fold, ordered)) in _INITIALS
    spellings: dict[str, str] = {}
    for name in ordered:
        is_letter = len(fold(name)) == 1 and not are_initials
        spellings.setdefault(unicodedata.normalize("NFC", name) if is_letter else fold(name), name)
    return list(spellings.values())


def positions(names: Iterable[str], among: Sequence[str]) -> np.ndarray:
    """Where each name, or another spelling of it, stands. One that is absent gets -1."""
    exact = {name: index for index, name in enumerate(among)}
    folded = {fold(name): index for name, index in exact.items()}
    folded = {fold(unpunctuated(name)): index for name, index in exact.items()} | folded

    def place(name: str) -> int:
        return folded.get(fold(name), folded.get(fold(unpunctuated(name)), -1))

    return np.fromiter((exact[n] if n in exact else place(n) for n in names), dtype=np.int64)


def merged(names: Sequence[str]) -> list[str]:
    """Without those that are another but for a final full stop, or quotation marks."""
    kept = {name for name in names if name == unpunctuated(name)}
    seen = set(map(fold, kept))
    for name in (name for name in names if name not in kept):
        if (bare := fold(unpunctuated(name))) not in seen:
            kept.add(name)
            seen.add(bare)
    return [name for name in names if name in kept]


def unpunctuated(name: str) -> str:
    """Other marks may be all that tells two classes apart, as in A+ and A-, or <5 and >5."""
    return name.rstrip(".,;:!").strip("\"'“”‘’ ").rstrip(".,;:!") or name


def listed(names: Sequence[object], most: int = 30, noun: str = "") -> str:
    """For a message."""
    more = f" and {len(names) - most:,} more{noun}" * (len(names) > most)
    return ", ".join(n if n.isprintable() else repr(n) for n in map(str, names[:most])) + more


def are_measurements(names: Iterable[str]) -> bool:
    return sum(bool((as_number(name) or 0) % 1) for name in names) > _MOST_FRACTIONS


def encode(origin: object, *parts: Iterable[object]) -> tuple[list[str], list[np.ndarray]]:
    """The names that these lists of labels use, and each list as positions among the names."""
    labels = [list(part) for part in parts]
    spelling = {label: name_of(label) for label in set().union(*labels)}
    names = in_order(spelling.values())
    if are_measurements(names):
        raise DminimaxError(
            f"{origin} takes {len(names):,} values such as {names[len(names) // 2]}, so they are "
            "measurements and not classes. To predict them, set data.task=regression"
        )
    check_class_count(origin, len(names))
    return names, [positions(map(spelling.__getitem__, part), names) for part in labels]


def check_class_count(origin: object, count: int) -> None:
    if count > MAX_CLASSES:
        raise DminimaxError(f"{origin} has {count:,} classes; the limit is {MAX_CLASSES:,}")
