"""Older formats of `Minimax.state_dict`."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

# Format 1 had a table for both players' scalars, with these columns for x and then for y.
_TABLES = {
    "adagradnorm": {"accumulators": ["accumulator"]},
    "auto": {"accumulators": ["reach", "peak", "count"], "last_steps": ["distance", "stride"]},
}


def from_format_1(state: Mapping[str, Any]) -> dict[str, Any]:
    rule = state["setup"].get("rule")
    return {
        "format": 2,
        "setup": _setup(dict(state["setup"])),
        "counters": _counters(state["counters"]),
        "param_groups": [
            {"weight_decay": 0.0, **group, "player": player}
            for player, group in zip("xy", state["param_groups"], strict=True)
        ],
        "nodes": {node: _node(dict(tensors), rule) for node, tensors in state["nodes"].items()},
    }


def _setup(setup: dict[str, Any]) -> dict[str, Any]:
    setup.setdefault("critic_steps", 1)
    if setup.get("schedule") == "nested":
        setup["schedule"] = "alternating"
    if "tracked" in setup:
        setup["gossip"] = setup.pop("tracked")
    if "betas" in setup:
        setup |= {"betas": list(setup["betas"]), "init": 0.0, "one_round": False}
    return setup


def _counters(counters: Mapping[str, float]) -> dict[str, float]:
    renamed = {key.replace("/accumulators", "/scalars_0"): n for key, n in counters.items()}
    # Adam alone needs the count of updates, and `auto` only whether there has been one.
    return renamed | {
        f"updates_{name}": counters.get(f"adam_steps_{name}", counters.get(f"started_{name}", 0))
        for name in "xy"
    }


def _node(tensors: dict[str, Tensor], rule: str) -> dict[str, Tensor]:
    for table, columns in _TABLES.get(rule, {}).items():
        names = [f"{column}_{player}" for player in "xy" for column in columns]
        if table in tensors:
            tensors |= zip(names, tensors.pop(table).split(1), strict=True)
    if rule == "adam":  # worked out afresh in each step
        tensors |= {f"damping_{player}": tensors["x"].new_zeros(1).double() for player in "xy"}
    return tensors
