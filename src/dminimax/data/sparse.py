"""LIBSVM files: `label index:value index:value …`, a sample a line."""

import io
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from dminimax.data.corpus import Corpus, Task, existing_path
from dminimax.data.names import encode
from dminimax.data.samples import Inputs, Samples
from dminimax.data.table_files import MAX_BYTES
from dminimax.errors import DminimaxError
from dminimax.files.opening import TextFile
from dminimax.settings.options import checked

MAX_FEATURES = 10_000_000
_DENSE_VALUES = 2**26  # a larger set stays sparse, and is expanded a batch at a time


@checked
def libsvm(*, path: str, test_path: str | None = None, task: Task = "classification") -> Corpus:
    """A LIBSVM (svmlight) file, plain or compressed. Values are kept as they are."""
    files = [existing_path("path", path)]
    if test_path is not None:
        files.append(existing_path("test_path", test_path))
    matrices, raw_labels = zip(*map(_read, files), strict=True)
    indices = np.concatenate([matrix.indices for matrix in matrices])
    # The format counts from 1, but scikit-learn writes from 0.
    span = int(indices.min(initial=1)), int(indices.max(initial=1)) + 1
    inputs = [SparseRows(matrix, span) for matrix in matrices]
    origin, test_origin = str(files[0]), None if test_path is None else str(files[1])
    if task == "regression":
        parts = [Samples(rows, targets=np.array(raw_labels[i])) for i, rows in enumerate(inputs)]
        return Corpus(origin=origin, test_origin=test_origin, parts=parts)
    names, labels = encode(f"{origin}'s label", *raw_labels)
    parts = list(map(Samples, inputs, labels))
    return Corpus(origin=origin, test_origin=test_origin, parts=parts, class_names=names)


@dataclass(frozen=True)
class SparseRows:
    """The features in range(*span) of a CSR matrix, which may end sooner: the rest are zeros."""

    matrix: Any
    span: tuple[int, int]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.matrix.shape[0], self.span[1] - self.span[0]

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        entries = self.matrix[rows].tocoo()
        dense = np.zeros((len(rows), self.shape[1]), dtype=np.float32)
        dense[entries.row, entries.col - self.span[0]] = entries.data
        return dense

    def spanning(self, span: tuple[int, int]) -> Inputs:
        widened = replace(self, span=span)
        count, width = widened.shape
        return widened[np.arange(count)] if count * width <= _DENSE_VALUES else widened


def _read(file: Path) -> tuple[Any, list[float]]:
    with TextFile(file, MAX_BYTES, "save it as UTF-8").open() as stream:
        text = stream.read()
    try:
        matrix, labels = _parse(text)
    except ValueError as error:
        raise DminimaxError(f"{file}, {_first_fault(text)}") from error
    if not labels:
        raise DminimaxError(f"{file} has no samples")
    if not matrix.nnz:
        raise DminimaxError(f"{file} has no features; a line reads `label index:value …`")
    return matrix, labels


def _parse(text: str) -> tuple[Any, list[float]]:
    from sklearn.datasets import load_svmlight_file

    too_wide = f"a feature index is above the limit of {MAX_FEATURES:,}"
    try:
        stream = io.BytesIO(text.encode())
        matrix, labels = load_svmlight_file(stream, dtype=np.float32, zero_based=True)
    except OverflowError as error:
        raise ValueError(too_wide) from error
    if matrix.shape[1] > MAX_FEATURES + 1:
        raise ValueError(too_wide)
    if not (np.isfinite(matrix.data).all() and np.isfinite(labels).all()):
        raise ValueError("a value is not a finite number")
    return matrix, labels.tolist()


def _fault(lines: list[str]) -> str | None:
    try:
        _parse("\n".join(lines))
    except ValueError as error:
        return str(error)
    return None


def _first_fault(text: str) -> str:
    """Find the line by bisection, since the parser does not say."""
    lines = text.split("\n")
    start, stop = 0, len(lines)
    while stop - start > 1:
        middle = (start + stop) // 2
        start, stop = (start, middle) if _fault(lines[start:middle]) else (middle, stop)
    return (
        f"line {start + 1}: {lines[start][:60]!r} does not read as `label index:value …` "
        f"({(_fault(lines[start:stop]) or '')[:100]})"
    )
