"""A CSV file as people save it, read so that every complaint has a line and a column."""

import csv
import itertools
import re
import warnings
from collections import Counter
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from dminimax.errors import DminimaxError, OptionError, suggest

MAX_BYTES = 2**32
_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 50  # lines
_DECIMAL_COMMA = r"[+-]?\d*,\d+(?:[eE][+-]?\d+)?"
_THOUSANDS = r"[+-]?[1-9]\d{0,2},\d{3}"


class Sheet:
    """The rows under the header. `text_columns` are read as text; the first marks the header."""

    def __init__(self, file: Path, text_columns: list[str]) -> None:
        self.file = file
        if file.stat().st_size > MAX_BYTES:
            raise DminimaxError(f"{file} is larger than the limit of {MAX_BYTES >> 30} GiB")
        try:
            self._read(text_columns)
        except UnicodeDecodeError as error:
            raise DminimaxError(f"{file} is not UTF-8 text; save it as CSV UTF-8") from error
        except csv.Error as error:
            raise DminimaxError(f"{file} is not a CSV file: {error}") from error

    def find(self, name: str) -> str | None:
        """The column's name as the file spells it."""
        return self._spelling.get(_key(name))

    def require(self, option: str, name: str) -> str:
        column = self.find(name)
        if column is None:
            listed = self.columns if len(self.columns) <= 30 else _ends(self.columns)
            raise OptionError(
                f"{option}: {self.file} has no column {name!r}; {suggest(name, listed)}"
            )
        return column

    def texts(self, column: str) -> list[str]:
        cells = self._rows[column].fillna("").str.strip()
        self._refuse_any(cells == "", column, "the cell is empty")
        # Single letters aside, "Yes" beside "yes" is more likely a slip than a second class.
        spellings: dict[str, str] = {}
        for text in cells.unique():
            first = spellings.setdefault(text.casefold(), text)
            if first != text and len(text) > 1:
                self._refuse_any(cells == text, column, f"{text!r} is spelt {first!r} further up")
        return cells.tolist()

    def numbers(self, columns: list[str]) -> np.ndarray:
        import pandas as pd

        rows = self._rows[columns]
        texts = {
            column: rows[column].fillna("").astype(str).str.strip()
            for column in rows.select_dtypes(exclude=["number", "bool"])
        }
        decimal_comma = any(map(_has_decimal_commas, texts.values()))
        values = np.empty(rows.shape)
        for position, column in enumerate(columns):
            cells = rows[column]
            if column in texts:
                cells = pd.to_numeric(_plain(texts[column], decimal_comma), errors="coerce")
            elif decimal_comma:
                self._refuse_any(cells % 1 > 0, column, "a point, in a file of decimal commas")
            values[:, position] = cells
        faults = ~(np.abs(values) <= np.finfo(np.float32).max)
        if faults.any():
            row, position = divmod(int(faults.argmax()), len(columns))
            self._refuse_number(row, columns[position])
        return values

    def _read(self, text_columns: list[str]) -> None:
        skipped, separator, header = self._find_header(text_columns[0])
        self.columns = [name for name in header if name]  # pandas and R leave row numbers unnamed
        self._spelling = {_key(name): name for name in self.columns}
        self.require("label", text_columns[0])
        if len(self._spelling) < len(self.columns):
            [(twice, _)] = Counter(map(_key, self.columns)).most_common(1)
            raise DminimaxError(f"{self.file} has two columns named {self._spelling[twice]!r}")
        names = [name or position for position, name in enumerate(header)]
        as_text = {column: str for name in text_columns if (column := self.find(name))}
        rows = self._parse(separator, skipped, names, as_text)
        rows.index += skipped + 1  # line numbers
        self._rows = rows.dropna(how="all")
        if self._rows.empty:
            raise DminimaxError(f"{self.file} has no rows under its header")
        for position, name in enumerate(header[1:], start=1):
            if not name and self._rows[position].notna().any():
                raise DminimaxError(f"{self.file}: column {position + 1} has values but no name")

    def _find_header(self, label: str) -> tuple[int, str, list[str]]:
        """The first row that names the label, or else the widest: its end, separator and cells."""
        rows = []
        for separator in _SEPARATORS:
            with self.file.open(encoding="utf-8-sig", newline="") as stream:
                reader = csv.reader(
                    itertools.islice(stream, _HEADER_WITHIN),
                    delimiter=separator,
                    skipinitialspace=True,
                )
                try:
                    for number, cells in enumerate(reader, start=1):
                        rows.append((number, separator, [cell.strip() for cell in cells]))
                except csv.Error:  # with the wrong separator, a wide row is one huge cell
                    continue
        if not any(any(cells) for _, _, cells in rows):
            raise DminimaxError(f"{self.file} is empty")

        def promise(row: tuple[int, str, list[str]]) -> tuple[bool, int, int]:
            number, _, cells = row
            filled = sum(map(bool, cells))
            if filled > 1 and _key(label) in map(_key, cells):
                return True, 0, -number
            return False, filled, -number

        return max(rows, key=promise)

    def _parse(self, separator: str, skipped: int, names: list[Any], dtype: dict[str, Any]) -> Any:
        import pandas as pd

        with warnings.catch_warnings():
            warnings.simplefilter("error", pd.errors.ParserWarning)
            try:
                return pd.read_csv(
                    self.file,
                    sep=separator,
                    skiprows=skipped,
                    header=None,
                    names=names,
                    index_col=False,
                    dtype=dtype,
                    encoding="utf-8-sig",
                    compression=None,
                    keep_default_na=False,  # "NA" and "None" are fine names for classes
                    na_values=[""],
                    skip_blank_lines=False,
                    skipinitialspace=True,
                    low_memory=False,
                )
            except pd.errors.ParserWarning as error:
                raise DminimaxError(
                    f"{self.file}, line {skipped + 1}: more cells than the header's {len(names)}"
                ) from error
            except pd.errors.ParserError as error:
                cause = str(error).rpartition("C error: ")[2].strip()
                raise DminimaxError(f"{self.file} is not a regular table: {cause}") from error

    def _refuse_number(self, row: int, column: str) -> NoReturn:
        cell = self._rows[column].iloc[row]
        text = "" if cell != cell else str(cell).strip()
        cause = f"{text[:60]!r} is not a finite number" if text else "the cell is empty"
        fix = "correct it"
        if re.fullmatch(r"[+-]?\d[\d.,' ]+", text):
            fix = "write it with a decimal point and no thousands separator"
        raise DminimaxError(
            f"{self._place(row, column)}: {cause}; {fix}, or list the column in data.ignore"
        )

    def _refuse_any(self, faulty: Any, column: str, cause: str) -> None:
        if faulty.any():
            raise DminimaxError(f"{self._place(int(faulty.argmax()), column)}: {cause}")

    def _place(self, row: int, column: str) -> str:
        return f"{self.file}, line {self._rows.index[row]}, column {column!r}"


def _key(name: str) -> str:
    return name.strip().casefold()


def _ends(names: list[str]) -> list[str]:
    return [*names[:10], "…", *names[-10:]]


def _has_decimal_commas(cells: Any) -> bool:
    """Whether some comma, unlike that of 1,234, can only be a decimal mark."""
    return bool((cells.str.fullmatch(_DECIMAL_COMMA) & ~cells.str.fullmatch(_THOUSANDS)).any())


def _plain(cells: Any, decimal_comma: bool) -> Any:
    cells = cells.str.lower().replace({"true": "1", "false": "0"}).str.replace("−", "-")
    if decimal_comma:  # a point may then separate thousands, so it must not parse
        return cells.str.replace(".", "?").str.replace(",", ".")
    return cells
