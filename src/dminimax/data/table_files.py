"""From a table's file to its cells: all at once, or so many rows at a time."""

import codecs
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import model_validator
from typing_extensions import Self

from dminimax.data.cells import MISSING, NUMBERS, Cells, Dialect, distinct, from_frame, no_column
from dminimax.data.names import fold
from dminimax.data.quantities import split_unit
from dminimax.data.recoding import spellings
from dminimax.errors import DminimaxError, OptionError, first_line, requiring
from dminimax.files.opening import TextFile
from dminimax.files.sheet import Sheet, is_number
from dminimax.settings.options import Flag, Options

MAX_BYTES = 2**32
DateOrder = Literal["day_first", "month_first"]
_REMEDY = "name its encoding, as in data.encoding=latin-1 or data.encoding=utf-16"


class Reader(Options):
    """The options of `table` that say how a file is written."""

    header: Flag = True
    encoding: Any = "utf-8"
    decimal: Literal["point", "comma"] | None = None
    dates: DateOrder | None = None
    quotes: Flag | None = None
    columns: Any = None

    @model_validator(mode="after")
    def _check_encoding(self) -> Self:
        try:
            codecs.getincrementaldecoder(str(self.encoding))
        except LookupError:
            raise OptionError(
                f"encoding: Python knows no {self.encoding}; try latin-1 or cp1252"
            ) from None
        if self.columns is not None and not spellings("columns", self.columns):
            raise OptionError("columns must give a file's own names, as in '{age:Alter,sex:[G,g]}'")
        return self

    @property
    def mark(self) -> str | None:
        return {"point": ".", "comma": ","}.get(str(self.decimal))

    def batches(
        self,
        path: Path,
        sought: Sequence[str],
        as_text: Sequence[str],
        rows: int | None = None,
        *,
        after_commas: bool = False,
    ) -> Iterator[Cells]:
        """The header is the row that names one of the `sought` columns. `after_commas` says that
        the training data had decimal commas, so that a point here may separate thousands."""
        own = spellings("columns", self.columns)

        def spelt(names: Sequence[str]) -> list[str]:
            wanted = set(map(fold, names))
            return [*names, *(each for name in own if fold(name) in wanted for each in own[name])]

        dialect = Dialect(dates=self.dates)
        if path.suffix.lower() in (".parquet", ".pq"):
            parts = _parquet(path, dialect, rows)
        elif (file := TextFile(path, MAX_BYTES, _REMEDY, str(self.encoding))).format == ".arff":
            parts = iter([from_frame(path, _arff(file), dialect)])
        else:
            parts = self._delimited(file, spelt(sought), spelt(as_text), rows, after_commas)
        return map(self.renamed, parts)

    def renamed(self, cells: Cells) -> Cells:
        columns = spellings("columns", self.columns).items()
        changes = {own: name for name, names in columns for own in map(cells.find, names) if own}
        names = [changes.get(name, name) for name in cells.frame.columns]
        folded = list(map(fold, names))
        for name in (name for name in changes.values() if folded.count(fold(name)) > 1):
            raise OptionError(f"columns gives {cells.path} two columns called {name!r}")
        return cells.with_frame(cells.frame.set_axis(names, axis=1)) if changes else cells

    def refuse_idle(self, path: Path) -> None:
        if {".parquet", ".pq", ".arff"} & {suffix.lower() for suffix in path.suffixes[-2:]}:
            idle = self.model_dump(exclude_defaults=True, exclude={"dates", "columns"})
            for key in idle.keys() - ({"encoding"} if ".arff" in path.name.lower() else set()):
                raise OptionError(f"{key} has no effect on {path}, which is no delimited text")

    def _delimited(
        self,
        file: TextFile,
        sought: Sequence[str],
        as_text: Sequence[str],
        rows: int | None,
        after_commas: bool,
    ) -> Iterator[Cells]:
        path, header, wanted = file.path, self.header, set(map(fold, sought))
        is_header = (lambda cells: not wanted.isdisjoint(map(fold, cells))) if header else None
        sheet = Sheet(file, is_header, quotes=self.quotes, may_be_one_column=rows is not None)
        first, body = sheet.head[sheet.start], sheet.head[sheet.start + header :]
        if header and not sheet.has_header:
            hint = ". If it has no header, set data.header=false" * any(map(is_number, first.cells))
            raise no_column("label" if rows is None else "path", path, sought[0], first.cells, hint)
        if not body:
            raise DminimaxError(f"{path} has no rows under its header")
        names = _names(first.cells, body) if header else list(map(str, range(len(first.cells))))
        texts = {fold(name) for name in as_text}
        dtype = {place: str for place, name in enumerate(names) if fold(name) in texts}
        missing = {place: [""] if place in dtype else MISSING for place in range(len(names))}
        seen = [cell for row in body for cell in row.cells]
        decimal = self.mark or _decimal_mark(seen)

        def parse() -> Iterator[Any]:
            types, file.decimal = str if decimal == "," else dtype, decimal or "."
            return sheet.frames(
                first.line + header, len(names), rows, dtype=types, na_values=missing
            )

        frames = parse()
        if decimal is None:  # the evidence may come further down
            frame = next(frames)
            others = frame.drop(columns=list(dtype)).select_dtypes(exclude=["number", "bool"])
            decimal = _decimal_mark(str(c) for _, cells in others.items() for c in cells.unique())
            is_doubtful = sheet.separator == ";" or (after_commas and file.format != ".xlsx")
            if decimal is None and is_doubtful:
                decimal = _decimal_mark_by_fractions(path, frame, seen)
            frames = parse() if decimal == "," else itertools.chain([frame], frames)
        dialect = Dialect(decimal, self.dates)
        for frame in frames:
            # A column that is empty in one batch may have values in the next.
            frame = _named(frame, names, path, keeps_empty=header or rows is not None)
            if rows is None or not frame.empty:
                yield Cells(path, frame, dialect)


def _parquet(path: Path, dialect: Dialect, rows: int | None) -> Iterator[Cells]:
    with requiring("datasets"):
        import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(path)
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        if sum(group.total_byte_size for group in groups) > MAX_BYTES:
            raise DminimaxError(f"{path} holds more than the limit of {MAX_BYTES >> 20:,} MiB")
        first = 1
        for batch in file.iter_batches(rows) if rows and file.metadata.num_rows else [file.read()]:
            yield from_frame(path, batch.to_pandas(), dialect, first)
            first += batch.num_rows
    except (pyarrow.ArrowException, OSError) as error:
        raise DminimaxError(f"{path} is not a readable Parquet file: {error}") from error


def _arff(file: TextFile) -> Any:
    import pandas as pd
    from scipy.io import arff

    with file.open() as stream:
        try:
            frame = pd.DataFrame(arff.loadarff(stream)[0])
        except Exception as error:  # scipy raises many kinds
            raise DminimaxError(
                f"{file.path} is an ARFF file that cannot be read: {first_line(error)}. Save it "
                "as CSV"
            ) from error
    return frame.map(lambda cell: cell.decode() if isinstance(cell, bytes) else cell)


def _names(header: list[str], body: list[Any]) -> list[str]:
    """R's write.table leaves the rows' names out of the header."""
    is_short = all(len(row.cells) == len(header) + 1 for row in body) and len(body) > 1
    if is_short and any(row.cells[-1] for row in body):
        header = ["", *header]
    return distinct(header)


def _named(frame: Any, names: list[str], path: Path, *, keeps_empty: bool) -> Any:
    """Without empty rows and margins, or the rows' numbers, which pandas and R leave unnamed."""
    filled = frame.notna()
    used = filled.any().to_numpy()
    for place, name in enumerate(names):
        if not name and used[place] and any(names[:place]):
            raise DminimaxError(f"{path}: column {place + 1} has values but no name")
    kept = [place for place, name in enumerate(names) if (name if keeps_empty else used[place])]
    rows = filled.any(axis=1)
    frame = frame if len(kept) == len(names) else frame[kept]
    frame.columns = [names[place] for place in kept]
    return frame if rows.all() else frame[rows]


def _decimal_mark(cells: Iterable[str]) -> str | None:
    """The one under which some cell is a number that is none under the other. 1,234 is silent."""
    votes = {".": 0, ",": 0}
    for number, _ in map(split_unit, map(str.strip, cells)):
        if len(marks := [mark for mark in votes if NUMBERS[mark].fullmatch(number)]) == 1:
            votes[marks[0]] += 1
    return max(votes, key=votes.__getitem__) if any(votes.values()) else None


def _decimal_mark_by_fractions(path: Path, frame: Any, seen: list[str]) -> str | None:
    """Semicolons come from countries in which 45.000 may be forty-five thousand."""
    values = frame.select_dtypes("float").abs().to_numpy()
    if ((values % 1 > 0) & ((values < 1) | (values >= 1000) | (values.round(3) != values))).any():
        return "."
    numbers = (number for number, _ in map(split_unit, seen))
    if unclear := [each for each in numbers if "." in each and NUMBERS[","].fullmatch(each)]:
        raise DminimaxError(
            f"{path}: the point in {unclear[0]} may be a decimal mark or may separate thousands; "
            "set data.decimal=point or data.decimal=comma"
        )
    return None
