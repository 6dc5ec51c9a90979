"""What a source returns."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from dminimax.data.samples import Samples
from dminimax.errors import OptionError

UNLABELLED = "unlabelled"
Task = Literal["classification", "regression"]


@dataclass(frozen=True, kw_only=True)
class Corpus:
    """A data set as loaded. Labels, groups and sites are positions in the lists of names."""

    origin: str
    """The file, folder or function to name in messages."""
    parts: list[Samples]
    """The training samples, and then any for testing."""
    test_origin: str | None = None
    """Set where the test data is a file of its own, which several nodes may share."""
    class_names: list[str] = field(default_factory=lambda: [UNLABELLED])
    group_names: list[str] | None = None
    site_names: list[str] | None = None
    bounded: bool = False
    has_stated_classes: bool = False
    """Whether the user has listed the classes, so that no odd set of them is questioned."""
    has_numbered_classes: bool = False
    """Whether the source has a list of them that says nothing of any one sample."""
    has_stated_groups: bool = False
    indexed: tuple[str, ...] = ()
    """Of "classes" and "groups", those whose names are all the numbers up to the largest."""
    roles: dict[str, str] = field(default_factory=dict)
    """A table's "label", "group" and "text" columns, as its header spells them."""
    target_unit: dict[str, str] = field(default_factory=dict)
    """By the name of its column."""
    has_decimal_commas: bool = False
    notes: list[str] = field(default_factory=list)
    """What was skipped or looks odd, for the user to be told."""

    @property
    def train(self) -> Samples:
        return self.parts[0]

    @property
    def test(self) -> Samples | None:
        return self.parts[1] if self.parts[1:] else None

    @property
    def has_public_classes(self) -> bool:
        is_unlabelled = self.class_names == [UNLABELLED]
        return self.has_stated_classes or self.has_numbered_classes or is_unlabelled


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
