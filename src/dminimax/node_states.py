"""The optimizer's state, keyed by node so that it outlives the placement."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dminimax.errors import DminimaxError, first_difference

FORMAT = 1
_KEYS = {"format", "setup", "counters", "param_groups", "nodes"}


def plain(values: Mapping[str, Any]) -> dict[str, Any]:
    """Without NumPy's scalars, which `torch.load(weights_only=True)` refuses."""
    return {key: _plain(value) for key, value in values.items()}


def _plain(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_plain, value))
    return value.item() if isinstance(value, np.generic) else value


def by_node(rows: Mapping[str, Tensor], hosted: range) -> dict[int, dict[str, Tensor]]:
    # Copies, because saving a view would save its whole storage.
    return {
        node: {name: tensor[row].to("cpu", copy=True) for name, tensor in rows.items()}
        for row, node in enumerate(hosted)
    }


def as_rows(
    nodes: Mapping[int, Mapping[str, Tensor]], hosted: range, names: Mapping[str, Tensor]
) -> dict[str, Tensor]:
    for node in hosted:
        if node not in nodes:
            raise DminimaxError(
                f"the saved state lacks node {node}, which this process hosts; it has "
                f"{sorted(nodes)}. Save a state_dict on every rank"
            )
        if missing := names.keys() - nodes[node].keys():
            raise DminimaxError(f"the saved state of node {node} lacks {min(missing)}")
    return {name: torch.stack([nodes[node][name] for node in hosted]) for name in names}


def check_matches(state: Mapping[str, Any], setup: Mapping[str, Any]) -> None:
    if not isinstance(state, Mapping) or not state.keys() >= _KEYS:
        raise DminimaxError("this is not a state_dict of Minimax")
    if state["format"] > FORMAT:
        raise DminimaxError(
            f"the saved state is in format {state['format']}, and this dminimax reads up to "
            f"{FORMAT}; upgrade it"
        )
    if difference := first_difference(state["setup"], setup):
        key, saved, current = difference
        raise DminimaxError(f"the saved state differs in {key}: it has {saved}, not {current}")
