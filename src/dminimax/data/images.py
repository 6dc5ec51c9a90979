"""Image files as arrays of bytes, all of one shape."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from pydantic import Field
from typing_extensions import Self

from dminimax.data.samples import spread
from dminimax.errors import DminimaxError, OptionError
from dminimax.settings.options import Count, check

SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
MAX_SIDE = 8192
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_PROBES = 64  # images opened to tell whether a set is grey


@dataclass(frozen=True)
class ImageFiles:
    files: list[str]
    format: tuple[int, int, int]
    """Channels, height and width."""
    sized_by: str | None
    """The image whose size all must have, unless the user chose a size."""
    must_be_grey: bool
    """Colour is never dropped unless the user asked for that."""

    @classmethod
    def of(cls, files: list[str], size: int | Sequence[int] | None, channels: int | None) -> Self:
        if isinstance(channels, bool | float) or channels not in (None, 1, 3):
            raise OptionError(f"channels must be 1 or 3, not {channels!r}")
        probes = (files[place] for place in spread(len(files), _PROBES))
        grey = channels is None and all(map(_is_grey_file, probes))
        height, width = _size_of(files[0]) if size is None else _checked_size(size)
        channels = channels or (1 if grey else 3)
        return cls(files, (channels, height, width), files[0] if size is None else None, grey)

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.files), *self.format

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        images = np.empty((len(rows), *self.format), dtype=np.uint8)
        for position, row in enumerate(rows.tolist()):
            images[position] = self.read(self.files[row])
        return images

    def read_all(self) -> np.ndarray:
        return self[np.arange(len(self.files))]

    def read(self, file: str) -> np.ndarray:
        channels, height, width = self.format
        with _opened(file) as stored:
            if not self.sized_by:  # a JPEG decodes far faster at a half, quarter or eighth
                stored.draft(None, (2 * max(height, width),) * 2)
            image = _upright(stored)
            self._check(image, file)
            if image.mode.startswith("I"):  # 16 bits, which `convert` would clip
                image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
            image = image.convert("L" if channels == 1 else "RGB")
            if image.size != (width, height):
                image = ImageOps.fit(image, (width, height))
        return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)

    def _check(self, image: Image.Image, file: str) -> None:
        _, height, width = self.format
        if self.sized_by and image.size != (width, height):
            raise DminimaxError(
                f"{file} is {image.width}×{image.height} pixels, but {self.sized_by} is "
                f"{width}×{height}: set data.size to scale them all"
            )
        if self.must_be_grey and not _is_grey(image):
            raise DminimaxError(f"{file} is in colour, among grey images: set data.channels=1 or 3")
        if image.mode == "F":
            raise DminimaxError(f"{file} has floating-point pixels: save it with 8 or 16 bits")


@contextmanager
def _opened(file: str) -> Iterator[Image.Image]:
    if not os.path.isfile(file):  # noqa: PTH113 (a Path for each image slows a large set)
        raise DminimaxError(f"{file} is a broken link, or no ordinary file")
    try:
        with Image.open(file, formats=_FORMATS) as image:
            yield image
    except DminimaxError:
        raise
    except UnidentifiedImageError as error:
        raise DminimaxError(f"{file} is corrupt, or not an image") from error
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise DminimaxError(f"{file} is corrupt or unreadable: {error}") from error


def _upright(image: Image.Image) -> Image.Image:
    """Cameras store a turned picture as it was sensed, with a tag."""
    turned = "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation, 1) != 1
    return (ImageOps.exif_transpose(image) or image) if turned else image


def _is_grey(image: Image.Image) -> bool:
    return image.mode != "P" and Image.getmodebase(image.mode) == "L"


def _is_grey_file(file: str) -> bool:
    with _opened(file) as image:
        return _is_grey(image)


def _size_of(file: str) -> tuple[int, int]:
    with _opened(file) as image:
        width, height = _upright(image).size
    if max(width, height) > MAX_SIDE:
        raise DminimaxError(f"{file} has a side above {MAX_SIDE:,} pixels: set data.size")
    return height, width


def _checked_size(size: int | Sequence[int]) -> tuple[int, int]:
    sides = list(size) if isinstance(size, Sequence) else [size, size]
    if len(sides) != 2:
        raise OptionError(f"size must be a side or [height, width], not {size!r}")
    for side in sides:
        check("size", side, Annotated[Count, Field(le=MAX_SIDE)])
    return sides[0], sides[1]
