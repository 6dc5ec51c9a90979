"""Results as Markdown, ready for docs/performance.md."""

import statistics
from collections.abc import Mapping, Sequence


def print_table(rows: Sequence[Mapping[str, object]]) -> None:
    for cells in (rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows)):
        print("|", " | ".join(map(str, cells)), "|", flush=True)


def with_spread(values: Sequence[float], digits: int = 1) -> str:
    """The median, then the least and the most."""
    median = statistics.median(values)
    return f"{median:.{digits}f} ({min(values):.{digits}f}–{max(values):.{digits}f})"
