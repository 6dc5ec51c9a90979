"""Numbers that are written with a unit or a currency sign."""

import re
from collections.abc import Sequence

_CURRENCY = r"[A-Z]{0,2}[$€£¥₹₩₽₺₪]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD"
_QUANTITY = re.compile(
    rf"(?P<open>\()?(?P<sign>[+\-−])?(?:(?P<before>{_CURRENCY})\s*)?"
    r"(?P<number>[+\-−]?[.,]?\d(?:[\d.,'\s]*\d)?)"
    rf"\s*(?P<after>{_CURRENCY}|[%‰]|(?:°|[^\W\d_])[\w/°^.]{{0,15}})?(?(open)\))"
)


def split_unit(text: str) -> tuple[str, str]:
    """The number's own text, and its unit. What is no quantity stays as it is."""
    found = _QUANTITY.fullmatch(text)
    if not found or re.fullmatch(r"[eE]\d+", unit := found["before"] or found["after"] or ""):
        return text, ""
    if found["before"] and found["after"]:  # as in $5k
        unit += found["after"]
    sign = "-" if found["open"] else found["sign"] or ""  # accountants put a loss in brackets
    unit = (unit if re.match("[mM][A-Z]", unit) else unit.casefold()).rstrip(".")  # mW is no MW
    return sign + found["number"], unit.removesuffix("s") if len(unit) > 3 else unit


def without_units(texts: Sequence[str], known: Sequence[bool]) -> tuple[list[str], list[str]]:
    """Each text's number, and the units in use, if most of the `known` ones are quantities.

    A bare number counts as a unit of its own, since 0.05 may be 5% and 500 may be 0.5k.
    """
    pairs = [split_unit(text) for text in texts]
    changed = sum(number != text for text, (number, _) in zip(texts, pairs, strict=True))
    if 2 * changed < sum(known):
        return list(texts), []
    units = {unit for _, unit in pairs if unit}
    is_money = all(re.fullmatch(_CURRENCY, unit.upper()) for unit in units)
    has_bare = any(not unit and re.fullmatch(r"[-+−\d.,]*[1-9][\d.,]*", n) for n, unit in pairs)
    return [number for number, _ in pairs], sorted(units) + [""] * (has_bare and not is_money)
