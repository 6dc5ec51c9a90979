"""The defaults that follow from a table's size. docs/problems.md says how they were chosen."""

from typing import Any

from dminimax.encoding import Encoding

OPEN_KEYS = {"steps": 1000, "lr_schedule": "constant"}
"""With what they are for any other data."""
KEYS = (*OPEN_KEYS, "problem.model", "problem.width", "problem.l2")

_FEWEST_FOR_WIDE = 2000
_PASSES, _FEWEST_STEPS, _MOST_STEPS = 50, 600, 5000
_L2 = float(__import__("os").environ.get("L2", 4))


def for_table(encoding: Encoding, rows: int, rows_a_step: int) -> tuple[dict[str, Any], ...]:
    """The problem's options, and the run's keys. The model is that of the first run's rows."""
    assert encoding.rows is not None
    options = {"model": "mlp", "width": 32 if encoding.rows < _FEWEST_FOR_WIDE else 128, "l2": _L2}
    steps = min(max(_PASSES * rows // rows_a_step, _FEWEST_STEPS), _MOST_STEPS)
    return options, {"steps": round(steps, -2), "lr_schedule": "linear"}
