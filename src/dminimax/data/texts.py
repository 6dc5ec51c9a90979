"""Plain text for a language model, packed into blocks of one length."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from dminimax.data.corpus import Corpus, existing_path
from dminimax.data.samples import Samples
from dminimax.data.table_files import MAX_BYTES, Reader
from dminimax.data.tokens import Tokens, load_tokenizer, usual_length
from dminimax.encoding import Encoding
from dminimax.errors import DminimaxError, OptionError
from dminimax.files.opening import TextFile
from dminimax.settings.options import Count, checked

_SUFFIXES = (".txt", ".text", ".md", ".rst")
_AT_ONCE = 2**20
_TEST_SHARE = 0.1


@checked
def text(
    *,
    path: str,
    test_path: str | None = None,
    tokenizer: str | None = None,
    max_length: Annotated[Count, Field(ge=2, le=2**20)] | None = None,
    encoding: str = "utf-8",
    _known: Encoding | None = None,
    _picks: bool = False,
) -> Corpus:
    """A file, or a folder's text files in the order of their names, each ended by the end token.

    Without a `test_path` the last tenth is for testing, since a block's neighbours give it away.
    """
    if tokenizer is None:
        raise OptionError("tokenizer must be given, unless problem.model is a transformers model")
    loaded, encoding = load_tokenizer(str(tokenizer)), Reader(encoding=encoding).encoding
    length = usual_length(loaded, max_length, _known)
    parts = [train := _blocks("path", path, loaded, length, encoding)]
    if test_path is not None:
        parts.append(_blocks("test_path", test_path, loaded, length, encoding))
    elif not _picks:
        if len(train) < 2:
            raise DminimaxError(f"{path} has too few tokens to train on some and test on others")
        cut = len(train) - max(1, round(_TEST_SHARE * len(train)))
        parts = [train.subset(np.arange(cut)), train.subset(np.arange(cut, len(train)))]
    return Corpus(origin=str(path), parts=parts, test_origin=test_path, roles={"text": "text"})


def _blocks(option: str, given: Any, tokenizer: Any, length: int, encoding: str) -> Samples:
    path = existing_path(option, given, folder=Path(str(given)).expanduser().is_dir())
    files = [path] if path.is_file() else sorted(path.rglob("*"))
    pieces: list[Any] = []
    for file in files:
        parts = file.relative_to(path).parts
        is_text = {*_SUFFIXES} & {suffix.lower() for suffix in file.suffixes[-2:]}
        if file == path or (is_text and file.is_file() and not any(p[0] == "." for p in parts)):
            pieces += _tokens(file, tokenizer, encoding)
    ids = np.concatenate([np.empty(0, np.int32), *pieces])
    lengths = np.diff([*range(0, len(ids), length), len(ids)])
    if not len(lengths := lengths[lengths > 1]):  # a lone token predicts nothing
        kinds = f" in files that end in {', '.join(_SUFFIXES)}" * path.is_dir()
        raise DminimaxError(f"{path} has no text{kinds}")
    return Samples(Tokens(ids, lengths, tokenizer, length))


def _tokens(file: Path, tokenizer: Any, encoding: str) -> list[np.ndarray]:
    remedy, pieces = "name its encoding, as in data.encoding=latin-1", []
    with TextFile(file, MAX_BYTES, remedy, encoding).open() as stream:
        while piece := stream.read(_AT_ONCE) + stream.readline():
            pieces.append(tokenizer(piece, add_special_tokens=False, verbose=False)["input_ids"])
    ending = [tokenizer.eos_token_id] if any(pieces) and tokenizer.eos_token_id is not None else []
    return [np.array(ids, np.int32) for ids in (*pieces, ending)]
