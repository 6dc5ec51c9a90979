"""A user's file as text: plain, compressed, or a workbook's first sheet."""

import bz2
import gzip
import io
import lzma
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from dminimax.errors import DminimaxError

_DECOMPRESSORS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, NotImplementedError)


class TextFile:
    """`limit` is the most bytes that it may unpack to, and `remedy` is for a wrong encoding.

    Attributes:
        decimal: the mark with which a workbook's numbers are written out.
    """

    def __init__(
        self, path: Path, limit: int, remedy: str, encoding: str = "utf-8", errors: str = "strict"
    ) -> None:
        self._errors, self.decimal = errors, "."
        self._texts: dict[str, str] = {}  # of a workbook, by the decimal mark
        self.path, self._remedy, self._encoding = path, remedy, encoding
        self._suffix = path.suffix.lower()
        with self._explaining():
            if self._is_over(limit):
                raise DminimaxError(f"{path} holds more than the limit of {limit >> 20:,} MiB")

    @property
    def format(self) -> str:
        """The suffix, without that of the compression."""
        is_packed = self._suffix in (*_DECOMPRESSORS, ".zip")
        return Path(self.path.stem).suffix.lower() if is_packed else self._suffix

    @contextmanager
    def open(self) -> Iterator[IO[str]]:
        with self._explaining():
            if self._suffix == ".xlsx":
                yield io.StringIO(self._sheet_as_text())
                return
            with io.TextIOWrapper(self.open_bytes(), self._encoding, self._errors) as stream:
                if "\0" in stream.read(4096):
                    raise UnicodeError
                stream.seek(0)
                if stream.read(1) != "\ufeff":  # the mark that Excel puts first
                    stream.seek(0)
                yield stream

    def open_bytes(self) -> Any:
        if self._suffix != ".zip":
            return _DECOMPRESSORS.get(self._suffix, open)(self.path, "rb")
        with zipfile.ZipFile(self.path) as archive:
            names = [name for name in archive.namelist() if not name.endswith("/")]
            names = [name for name in names if not Path(name).name.startswith(".")]
            if len(names) != 1:
                raise DminimaxError(f"{self.path} holds {len(names)} files; unpack the one to read")
            return archive.open(names[0])

    @cached_property
    def _first_sheet(self) -> Any:
        import pandas as pd

        try:
            with pd.ExcelFile(self.path, engine="openpyxl") as book:
                first, *others = book.sheet_names
                cells = pd.read_excel(book, first, header=None, dtype=object, keep_default_na=False)
        except Exception as error:  # openpyxl raises many kinds on a damaged workbook
            raise DminimaxError(f"{self.path} is not a readable workbook: {error}") from error
        if others:
            warnings.warn(f"{self.path} has several sheets, and {first!r} is read", stacklevel=1)
        return cells

    def _sheet_as_text(self) -> str:
        if self.decimal not in self._texts:
            cells = self._first_sheet.map(self._written)
            self._texts[self.decimal] = cells.to_csv(header=False, index=False, lineterminator="\n")
        return self._texts[self.decimal]

    def _written(self, cell: object) -> str:
        if not isinstance(cell, float):
            return str(cell)
        return str(cell).replace(".", self.decimal) if cell == cell else ""

    def _is_over(self, limit: int) -> bool:
        if self._suffix in (".zip", ".xlsx"):
            with zipfile.ZipFile(self.path) as archive:
                return sum(member.file_size for member in archive.infolist()) > limit
        if self._suffix not in _DECOMPRESSORS:
            return self.path.stat().st_size > limit
        with self.open_bytes() as stream:
            return stream.seek(limit + 1) > limit

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError as error:
            raise DminimaxError(
                f"{self.path} is not {self._encoding.upper()} text; {self._remedy}"
            ) from error
        except (*_DAMAGE, RuntimeError) as error:  # the last is for a zip with a password
            cause = getattr(error, "strerror", None) or error
            raise DminimaxError(f"cannot read {self.path}: {cause}") from error
