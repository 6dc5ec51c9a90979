"""The defaults that follow from a table's size. docs/consortium.md says how they were chosen."""

from typing import Any

from dminimax.encoding import Encoding

OPEN_KEYS = {"steps": 1000, "lr_schedule": "constant"}
"""With what they are for any other data."""
KEYS = (*OPEN_KEYS, "problem.model", "problem.width", "problem.l2", "problem.eta")

_FEWEST_FOR_LARGE = 2000
_SMALL = {"model": "shallow_mlp", "width": 32, "l2": 6.0}
_LARGE = {"model": "mlp", "width": 128, "l2": 4.0}
_PASSES, _FEWEST_STEPS, _MOST_STEPS = 50, 600, 5000
_ETA = 3.0


def options_for(encoding: Encoding, rows: int, weighed_nodes: int) -> dict[str, Any]:
    """The problem's. The model's size is that for the first run's rows."""
    assert encoding.rows is not None
    options = _SMALL if encoding.rows < _FEWEST_FOR_LARGE else _LARGE
    # A small site's loss is mostly noise, which y should not chase.
    return options | (
        {"eta": round(_ETA / (rows / weighed_nodes) ** 0.5, 3)} if weighed_nodes else {}
    )


def keys_for(rows: int, rows_a_step: int) -> dict[str, Any]:
    steps = min(max(_PASSES * rows // rows_a_step, _FEWEST_STEPS), _MOST_STEPS)
    return {"steps": round(steps, -2), "lr_schedule": "linear"}
