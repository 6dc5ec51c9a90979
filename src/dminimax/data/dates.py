"""A column of dates in any spelling, as days since 1970."""

import datetime
import re

import numpy as np

from dminimax.data.cells import Words

DATE = "date"  # the unit
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_NAME, _DAY = rf"(?P<month>{'|'.join(_MONTHS)})[a-z]*\.?", r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
_YEAR, _WEEKDAY = r"(?P<year>\d{4}|\d\d)", r"(?:[a-z]{3,9},? )?"
_SPELLINGS = [
    re.compile(rf"{date}(?:(?:,? |T)(?P<time>\d\d?:\d\d.{{0,24}}))?", re.IGNORECASE)
    for date in (
        r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
        # 1.2.10 is more likely a version.
        rf"(?!\d\.\d+\.\d\d$|\d+\.\d\.\d\d$)(?P<one>\d\d?)[-/.] ?(?P<two>\d\d?)[-/.] ?{_YEAR}",
        rf"{_WEEKDAY}{_DAY}[- /]?{_NAME},?[- /]?{_YEAR}",
        rf"{_WEEKDAY}{_NAME} {_DAY},? {_YEAR}",
    )
]
_LEAST_SHARE = 0.8  # of the cells that have a value
_EPOCH = datetime.date(1970, 1, 1)
_CERTAIN_UNTIL, _CERTAIN_FROM = 40, 69  # years of two digits


def read_dates(words: Words, known: np.ndarray) -> np.ndarray | None:
    """For each of the texts, or None if they are no dates. `known` marks those with a value."""
    codes, texts, dialect = words.codes, words.texts, words.cells.dialect
    found = [next(filter(None, (each.fullmatch(t) for each in _SPELLINGS)), None) for t in texts]
    is_date = np.array([each is not None for each in found])
    if not is_date.any() or is_date[codes].sum() < _LEAST_SHARE * known[codes].sum():
        return None

    def refuse(code: int, cause: str) -> None:
        words.refuse(code, f"{cause}, or name the column in data.ignore or data.categorical")

    for code in np.flatnonzero(known & ~is_date).tolist():
        refuse(code, "is a word among dates. Correct it or leave the cell empty")
    parts = {code: each.groupdict() for code, each in enumerate(found) if each}
    pairs = {c: (int(p["one"]), int(p["two"])) for c, p in parts.items() if "one" in p}
    orders = {("day_first", "month_first")[a <= 12] for a, b in pairs.values() if max(a, b) > 12}
    if dialect.dates is None and len(orders) == 1:
        dialect.dates = orders.pop()
    for code in (c for c, (a, b) in pairs.items() if a != b and dialect.dates is None):
        choice = "data.dates=day_first or data.dates=month_first"
        refuse(code, f"is a date that may have its day or its month first. Add {choice}")
    days, hours = np.full(len(texts), np.nan), _shares_of_a_day([p["time"] for p in parts.values()])
    for code, part in parts.items():
        if code in pairs:
            day, month = pairs[code][:: -1 if dialect.dates == "month_first" else 1]
        else:
            day, word = int(part["day"]), part["month"].lower()
            month = int(word) if word.isdigit() else _MONTHS.index(word) + 1
        if _CERTAIN_UNTIL < (year := int(part["year"])) < _CERTAIN_FROM:
            refuse(code, "is a date that may be of either century. Write its year in full")
        year += 0 if year > 99 else 2000 if year <= _CERTAIN_UNTIL else 1900
        try:
            days[code] = (datetime.date(year, month, day) - _EPOCH).days + hours[part["time"]]
        except (KeyError, ValueError):
            order = f" under data.dates={dialect.dates}" * (code in pairs)
            refuse(code, f"is no date{order}. Correct it")
    return days


def _shares_of_a_day(times: list[str | None]) -> dict[str | None, float]:
    """In UTC. What is no time is left out."""
    import pandas as pd

    distinct = list(set(filter(None, times)))
    stamps = [f"{_EPOCH} {time}" for time in distinct]
    parsed = pd.to_datetime(stamps, format="mixed", utc=True, errors="coerce")
    shares = (parsed - pd.Timestamp(_EPOCH, tz="UTC")) / pd.Timedelta(days=1)
    return {None: 0.0} | {t: s for t, s in zip(distinct, shares, strict=True) if s == s}
