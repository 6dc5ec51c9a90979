"""Overrides as people type them, and as Hydra wants them."""

import re
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from dminimax.config.composition import compose
from dminimax.config.keys import COMPONENTS, key_of

_OVERRIDE = re.compile(r"~\w|[+\w][^ =]*=")
_OPTION = re.compile(rf"\+*((?:{'|'.join(COMPONENTS)}|report|stepsizes)\.[\w.]+)")
_TEXT = re.compile(
    r"out|key|init_from|.*\.(path|test_path|root)|data\.(label|group|text)|partition\.column"
)
_TEXTS = re.compile(r"data\.(ignore|categorical|numeric|missing|classes|groups)")

_MAY_BE_LISTS = ("data.path", "data.test_path", "data.group")


def is_override(word: str) -> bool:
    return bool(_OVERRIDE.match(word))


def composed(overrides: list[str]) -> dict[str, Any]:
    return compose([*map(for_hydra, overrides)])


def for_hydra(override: str) -> str:
    """Quote what Hydra cannot read (`{node}`, `é`), or would take for a number (`1.10`)."""
    key, equals, value = override.partition("=")
    found = parse(override)
    is_number = found is not None and isinstance(found.value(), int | float)
    is_list = _TEXTS.fullmatch(key_of(key))
    if (is_list or key_of(key) in _MAY_BE_LISTS) and (
        bare := re.fullmatch(r"\[([^'\"\[\]$]+)\]", value)
    ):
        value = f"[{','.join(quoted(name.strip()) for name in bare[1].split(','))}]"
    elif equals and (found is None or (is_number and (is_list or _TEXT.fullmatch(key_of(key))))):
        value = quoted(value)
    return open_key(key) + equals + value


def open_key(key: str) -> str:
    """Let `method.lr_x` through: a component's options are those of its Python signature."""
    option = _OPTION.fullmatch(key)
    return f"++{option[1]}" if option else key


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def parse(override: str) -> Override | None:
    try:
        return OverridesParser.create().parse_overrides([override])[0]
    except HydraException:
        return None
