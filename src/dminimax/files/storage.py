"""Writing files so that a kill or a full disk leaves the old one or the new one, never half."""

import io
import os
import pickle
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from dminimax.errors import DminimaxError


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DminimaxError(f"cannot write {path}: {error.strerror or error}") from error


def write_whole(path: Path, content: bytes | memoryview) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A file to write, which takes the place of `path` once it is whole."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            _flush(partial)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
        _flush(path.parent)  # or the new name may not survive a power cut


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def read_whole(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise DminimaxError(f"{path} cannot be read: {error.strerror}") from error


def serialize(value: Any) -> memoryview:
    content = io.BytesIO()
    torch.save(value, content)
    return content.getbuffer()


def deserialize(content: bytes, origin: Path) -> Any:
    """Tensors and plain containers only: nothing in the file is executed."""
    try:
        return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise DminimaxError(f"{origin} holds more than tensors, and was not opened") from error
    except Exception as error:  # torch raises many kinds on a damaged archive
        raise DminimaxError(f"{origin} is damaged") from error
