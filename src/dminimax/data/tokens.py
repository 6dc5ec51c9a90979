"""A column of text, as a Hugging Face tokenizer's ids."""

import itertools
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from dminimax.encoding import Text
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


class Tokens:
    """A batch is padded to its own longest text."""

    in_memory = True

    def __init__(self, texts: Sequence[str], tokenizer: Any, max_length: int) -> None:
        if max_length > tokenizer.model_max_length:
            raise OptionError(f"max_length must be at most {tokenizer.model_max_length} here")
        lists = tokenizer(list(texts), truncation=True, max_length=max_length)["input_ids"]
        self.tokenizer, self._padding = tokenizer, tokenizer.pad_token_id
        lists = [ids or [self._padding] for ids in lists]
        self._ids = np.fromiter(itertools.chain.from_iterable(lists), np.int32)
        self._lengths = np.array([len(ids) for ids in lists])
        self._starts = self._lengths.cumsum() - self._lengths
        self.shape = (len(lists), max_length)

    def __getitem__(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        steps = np.arange(self._lengths[rows].max(initial=1))
        mask = steps < self._lengths[rows, None]
        ids = self._ids.take(self._starts[rows, None] + steps, mode="clip")
        return {
            "input_ids": np.where(mask, ids, self._padding).astype(np.int64),
            "attention_mask": mask.astype(np.int64),
        }
