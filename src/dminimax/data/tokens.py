"""A column of text, as a Hugging Face tokenizer's ids."""

import itertools
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from dminimax.encoding import Encoding, Text
from dminimax.errors import DminimaxError, OptionError, first_line, requiring


def load_tokenizer(name: str) -> Any:
    with requiring("transformers"):
        from transformers import AutoTokenizer

    try:
        tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    except Exception as error:  # the hub's client raises many kinds
        raise OptionError(f"tokenizer: {name} cannot be loaded: {first_line(error)}") from error
    stand_ins = (tokenizer.eos_token, tokenizer.unk_token, tokenizer.sep_token)
    tokenizer.pad_token = tokenizer.pad_token or next(filter(None, stand_ins), None)  # as in GPT-2
    if tokenizer.pad_token is None:
        raise OptionError(f"tokenizer: {name} has no pad token, and no end token to pad with")
    return tokenizer


def describe_tokenizer(tokenizer: Any, column: str) -> Text:
    vocabulary = zlib.crc32(ascii(sorted(tokenizer.get_vocab().items())).encode())
    return Text(column=column, vocabulary=vocabulary, pad_token_id=tokenizer.pad_token_id)


def require_same_tokens(ours: Text | None, theirs: Text | None, one: str, other: str) -> None:
    if len({each.get("vocabulary") for each in (ours, theirs) if each} - {None}) > 1:
        raise DminimaxError(
            f"the tokenizers of {one} and {other} have different vocabularies; name the same one "
            "as data.tokenizer"
        )


def usual_length(tokenizer: Any, given: int | None, known: Encoding | None) -> int:
    if (given or 0) > tokenizer.model_max_length:
        raise OptionError(f"max_length must be at most {tokenizer.model_max_length} here")
    usual = known.shape[0] if known and known.text and known.shape else 128
    return given or min(usual, tokenizer.model_max_length)


class Tokens:
    """A batch is padded to its own longest text."""

    in_memory = True

    def __init__(self, ids: np.ndarray, lengths: np.ndarray, tokenizer: Any, longest: int) -> None:
        self.tokenizer, self._padding = tokenizer, tokenizer.pad_token_id
        self._ids, self._lengths, self._starts = ids, lengths, lengths.cumsum() - lengths
        self.shape = (len(lengths), longest)

    @classmethod
    def of(cls, texts: Sequence[str], tokenizer: Any, longest: int) -> "Tokens":
        lists = tokenizer(list(texts), truncation=True, max_length=longest)["input_ids"]
        lists = [ids or [tokenizer.pad_token_id] for ids in lists]
        ids = np.fromiter(itertools.chain.from_iterable(lists), np.int32)
        return cls(ids, np.array([len(each) for each in lists]), tokenizer, longest)

    def __getitem__(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        steps = np.arange(self._lengths[rows].max(initial=1))
        mask = steps < self._lengths[rows, None]
        ids = self._ids.take(self._starts[rows, None] + steps, mode="clip")
        return {
            "input_ids": np.where(mask, ids, self._padding).astype(np.int64),
            "attention_mask": mask.astype(np.int64),
        }
