"""Other data for a trained model, in that model's own terms: with labels, or without."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from dminimax.data.cells import Cells, Dialect, from_frame
from dminimax.data.columns import Columns
from dminimax.data.corpus import Corpus, existing_path
from dminimax.data.folders import images_under
from dminimax.data.images import ImageFiles
from dminimax.data.samples import Samples
from dminimax.data.schema import check_table, conform, describe, require_fit, table_notes, unite
from dminimax.data.sparse import libsvm
from dminimax.data.standardisation import matrix_of
from dminimax.data.table_files import Reader
from dminimax.data.tables import Roles, inputs_of
from dminimax.data.tokens import describe_tokenizer, require_same_tokens
from dminimax.encoding import Encoding
from dminimax.errors import DminimaxError

READING_OPTIONS = (*Reader.model_fields, "missing", "text", "tokenizer")
_MOST_ROWS, _MOST_VALUES, _MOST_TEXTS = 2**16, 2**22, 2**12  # at a time
Batch = tuple[Samples, dict[str, Any]]
"""With the columns to copy beside the answers."""


def in_terms_of(corpus: Corpus, known: Encoding) -> tuple[Samples, list[str]]:
    """Its test samples, or all of them if it has no test set, and the notes on them."""
    if corpus.test is not None:
        origin = corpus.test_origin or corpus.origin
        corpus = replace(corpus, origin=origin, parts=[corpus.test])
    notes, samples = require_fit(corpus, known), conform(corpus, known).train
    if known.standardisation:
        samples.inputs = matrix_of(samples.inputs, known.standardisation)
    return samples, notes


class Unlabelled:
    """A file, a folder or a DataFrame, a batch at a time. `notes` is complete after the last.

    Args:
        options: those of `READING_OPTIONS` that the run had, or that the user gives.
        keep: columns to copy.
    """

    def __init__(
        self, source: Any, known: Encoding, options: Mapping[str, Any], keep: Sequence[str]
    ) -> None:
        self._source, self._known, self._options, self._keep = source, known, options, keep
        self.notes: list[str] = []
        self.count: int | None = None
        if keep and not (known.standardisation or known.text):
            raise DminimaxError("there are no columns to keep: the model does not read tables")

    def __iter__(self) -> Iterator[Batch]:
        known = self._known
        if known.standardisation or known.text:
            yield from self._rows()
        elif known.span:
            corpus = libsvm(path=self._source, task="regression")  # its labels are not used
            yield conform(corpus, unite([describe(corpus)], known)).train, {}
        elif known.shape and known.reads_images and isinstance(self._source, str | Path):
            root = Path(self._source).expanduser()
            if root.is_file():
                root, files = root.parent, [str(root)]
            else:
                files = images_under(existing_path("path", root, folder=True))
            names = np.array([str(Path(file).relative_to(root)) for file in files], dtype=object)
            self.count = len(files)
            yield Samples(ImageFiles.of(files, known.shape[1:], known.shape[0])), {"file": names}
        else:
            yield Samples(self._array()), {}

    def _array(self) -> np.ndarray:
        values = None if isinstance(self._source, str | Path) else np.asarray(self._source)
        if values is None or values.shape[1:] != self._known.shape:
            raise DminimaxError(
                f"the run was trained on arrays of shape {self._known.shape}, not on a table, "
                "texts or images; give dminimax.predict an array with one for each sample"
            )
        return values.astype(np.int64) if values.dtype == np.uint8 and values.ndim != 4 else values

    def _rows(self) -> Iterator[Batch]:
        known, table = self._known, self._known.standardisation
        given: dict[str, Any] = {key: self._options.get(key) for key in ("text", "tokenizer")}
        missing = self._options.get("missing") if table else None
        roles = Roles("label", known=known, picks=True, missing=missing, **given)
        if roles.text:
            ours = describe_tokenizer(roles.loaded_tokenizer, roles.text)
            require_same_tokens(known.text, ours, "the trained model", str(roles.tokenizer))
        doubts, first, count = Counter[tuple[str, str]](), 0, 0
        for cells in self._cells(roles):
            inputs = inputs_of(cells, roles)
            if table and isinstance(inputs, Columns):
                doubts += check_table(str(cells.path), inputs, table)
                inputs = matrix_of(inputs, table)
            kept = [cells.require("keep", name) for name in self._keep]
            yield Samples(inputs), {name: cells.frame[name].to_numpy() for name in kept}
            first, count = first or cells.frame.index[0], count + len(cells.frame)
        if not count:
            raise DminimaxError(f"{self._source} has no rows under its header")
        self.notes += table_notes(str(cells.path), doubts)
        if empty := cells.frame.index[-1] - first + 1 - count:
            self.notes.append(f"{cells.path} has {empty:,} empty row(s), which get no prediction")

    def _cells(self, roles: Roles) -> Iterable[Cells]:
        import pandas as pd

        table, source = self._known.standardisation, self._source
        reader = Reader(**{k: v for k, v in self._options.items() if k in Reader.model_fields})
        rows = min(_MOST_ROWS, 1 + _MOST_VALUES // len(table["features"])) if table else _MOST_TEXTS
        if isinstance(source, str | Path):
            sought = list(table["columns"]) if table else [roles.text]
            as_text = [*roles.stated.categorical, *self._keep, *sought * (not table)]
            path = existing_path("path", source)
            return reader.batches(path, sought, as_text, rows, after_commas=roles.knows_commas)
        if not (isinstance(source, pd.DataFrame) or (roles.text and isinstance(source, list))):
            raise DminimaxError(
                f"the data must be a file or a DataFrame, not {type(source).__name__}"
            )
        frame = source if isinstance(source, pd.DataFrame) else pd.DataFrame({roles.text: source})
        dialect = Dialect(reader.mark or ".", reader.dates)
        starts = range(0, max(1, len(frame)), rows)
        parts = (from_frame("the DataFrame", frame[n : n + rows], dialect, n + 1) for n in starts)
        return map(reader.renamed, parts)
