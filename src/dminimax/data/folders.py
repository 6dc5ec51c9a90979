"""Folders of images, one for each class."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from dminimax.data.corpus import UNLABELLED, Corpus, existing_path
from dminimax.data.images import SUFFIXES, ImageFiles
from dminimax.data.names import in_order, positions
from dminimax.data.pixel_cache import cached_pixels
from dminimax.data.samples import Samples
from dminimax.encoding import Encoding
from dminimax.errors import DminimaxError
from dminimax.settings.options import Flag, NonNegative, checked

_TEST_FOLDERS = ("test", "val", "valid", "validation")  # in order of preference


@checked
def folder(
    *,
    path: str,
    size: int | Sequence[int] | None = None,
    channels: int | None = None,
    memory_mb: NonNegative = 1024,
    cache: Flag = True,
    _known: Encoding | None = None,
) -> Corpus:
    """Images in `path`/<class>/, or in `path`/train/<class>/ and `path`/test/<class>/.

    `size` (a side, or [height, width]) scales and centre-crops them. `channels` is 1 or 3, by
    default as in the files. A set whose pixels exceed `memory_mb` is read a batch at a time.
    With `cache`, the pixels of a large set that fits are also kept on disk for the next run.
    """
    root = existing_path("path", path, folder=True)
    roots = _train_and_test(root)
    listings = [_list_images(part) for part in roots]
    class_names = in_order(name for listing in listings for name in listing.values())
    if _known and _known.shape and _known.reads_images and _known.shape[0] in (1, 3):
        channels, size = channels or _known.shape[0], size or _known.shape[1:]
    first = ImageFiles.of(list(listings[0]), size, channels)
    streamed = sum(map(len, listings)) * math.prod(first.format) > memory_mb * 2**20
    parts = []
    for part, listing in zip(roots, listings, strict=True):
        files = replace(first, files=list(listing))
        inputs = files if streamed else cached_pixels(part, files) if cache else files.read_all()
        parts.append(Samples(inputs, positions(listing.values(), class_names)))
    return Corpus(origin=str(root), parts=parts, class_names=class_names, bounded=True)


def images_under(root: Path) -> list[str]:
    if not (files := list(_walk(str(root), set()))):
        raise DminimaxError(f"{root} holds no images ({', '.join(SUFFIXES)})")
    return files


def _train_and_test(root: Path) -> list[Path]:
    folders = {entry.name.casefold(): Path(entry) for entry in _entries(root) if entry.is_dir()}
    # Beside "car" and "plane", "train" is a class.
    if "train" not in folders or not (len(folders) == 1 or folders.keys() & set(_TEST_FOLDERS)):
        return [root]
    return [folders[name] for name in ("train", *_TEST_FOLDERS) if name in folders][:2]


def _list_images(root: Path) -> dict[str, str]:
    """Each image's class, by its path."""
    entries = _entries(root)
    loose = [entry.path for entry in entries if _is_image(entry)]
    classed = {
        file: entry.name for entry in entries if entry.is_dir() for file in _walk(entry.path, set())
    }
    if loose and classed:
        raise DminimaxError(f"{loose[0]} is outside the class folders: move it into one, or away")
    return classed or dict.fromkeys(images_under(root), UNLABELLED)


def _walk(directory: str, visited: set[str]) -> Iterator[str]:
    real = os.path.realpath(directory)
    if real in visited:  # a link back up the tree
        return
    visited.add(real)
    for entry in _entries(directory):
        if entry.is_dir():
            yield from _walk(entry.path, visited)
        elif _is_image(entry):
            yield entry.path


def _entries(directory: str | Path) -> list[os.DirEntry[str]]:
    """Sorted, so that every host sees one order, and without what operating systems leave."""
    with os.scandir(directory) as entries:
        visible = [entry for entry in entries if not entry.name.startswith((".", "__MACOSX"))]
    return sorted(visible, key=lambda entry: entry.name)


def _is_image(entry: os.DirEntry[str]) -> bool:
    return entry.name.lower().endswith(SUFFIXES) and not entry.is_dir()
