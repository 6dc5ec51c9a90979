"""Older formats of `Minimax.state_dict`."""

import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from dminimax.errors import DminimaxError

FORMAT = 3
RETIRED = "is_of_retired_gossip"  # so the nodes' states differ, and have yet to be made one
_KEYS = {"format", "setup", "counters", "param_groups", "nodes"}
_AUTO_ADAM = re.compile(r"(^method=|\bdminimax\.methods\.(?:tuning_free\.)?)auto_adam$")

# Format 1 had a table for both players' scalars, with these columns for x and then for y.
_TABLES = {
    "adagradnorm": {"accumulators": ["accumulator"]},
    "auto": {"accumulators": ["reach", "peak", "count"], "last_steps": ["distance", "stride"]},
}


def in_current_format(state: Any, *, was_unsafe: bool) -> Mapping[str, Any]:
    """It `was_unsafe` if the earlier releases gave a node's own gradient to an optimizer that now
    gets the mean."""
    if not isinstance(state, Mapping) or not state.keys() >= _KEYS:
        raise DminimaxError("this is not a state_dict of Minimax")
    if state["format"] > FORMAT:
        raise DminimaxError(
            f"the saved state is in format {state['format']}, and this dminimax reads up to "
            f"{FORMAT}; upgrade it"
        )
    if state["format"] < 2:
        state = _from_format_1(state)
    return _from_format_2(state, was_unsafe=was_unsafe) if state["format"] < 3 else state


def with_current_names(saved: Any) -> Any:
    """A saved config, its overrides or its description, in which `auto_adam` has become `auto`."""
    if isinstance(saved, dict):
        return {key: with_current_names(value) for key, value in saved.items()}
    if isinstance(saved, list):
        return [with_current_names(value) for value in saved]
    return _AUTO_ADAM.sub(r"\1auto", saved) if isinstance(saved, str) else saved


def is_retired(saved: Mapping[str, Any]) -> bool:
    """Whether a method's and a network's options are of a gossip that summed sketches replace."""
    network = {key.removeprefix("network."): value for key, value in saved.items()}
    method = repr([value for key, value in saved.items() if re.search("method|schedule", key)])
    is_streamed = network.get("delay") or network.get("outer_momentum")
    looks_ahead = re.search("extragradient|optimistic|dposg|dm_hsgd", method)
    return bool(
        network.get("drift_correction")
        or network.get("wire") == "int4"
        or (is_streamed and looks_ahead)
    )


def _from_format_2(state: Mapping[str, Any], *, was_unsafe: bool) -> dict[str, Any]:
    """What was in flight on an int8 wire was grouped in another way, and is dropped.

    A state of the retired gossip goes on under any options. It keeps nothing of its channels.
    """
    setup = dict.fromkeys(("rank", "delay", "outer_momentum"), 0) | state["setup"]
    retired, counters = was_unsafe or is_retired(setup), state["counters"]
    setup |= {key: 1 for key in setup if was_unsafe and key.endswith("track_every")}

    def is_kept(key: str, value: Any) -> bool:
        if retired:
            return not key.startswith(("message_", "known_", "drift_", "trail_"))
        return not (key.startswith("message_") and value.dtype == torch.int8)

    nodes = {
        n: {k: v for k, v in own.items() if is_kept(k, v)} for n, own in state["nodes"].items()
    }
    setup.pop("drift_correction", None)
    for name in "xy":
        if setup.get(f"{name}'s rule", setup.get("rule")) in ("auto", "auto_adam"):
            nodes = {number: _in_one_auto(own, name) for number, own in nodes.items()}
    setup |= {key: "auto" for key, value in setup.items() if value == "auto_adam"}
    if retired:
        counters = {key: n for key, n in counters.items() if not key.startswith("moves/")}
    migrated = {**state, "format": 3, "setup": setup, "nodes": nodes, "counters": counters}
    migrated[RETIRED] = retired
    if site := state.get("site"):  # its work counted the other sites only
        migrated["site"] = {**site, "work": site["work"] + int(state["counters"]["steps"])}
    return migrated


def _in_one_auto(tensors: dict[str, Any], name: str) -> dict[str, Any]:
    """Either earlier rule keeps its start, reach, peak and count, and so its steps' length."""
    point, peak = tensors[name], tensors[f"peak_{name}"]
    vector, scalar = torch.zeros_like(tensors[f"start_{name}"]), torch.zeros_like(peak)
    new = {"last": point, "momentum": vector, "accumulator": vector, "plateau": peak}
    new |= dict.fromkeys(("level", "energy", "noise", "lead", "slope", "steepness"), scalar)
    # The scalars in flight have other columns now.
    kept = {key: value for key, value in tensors.items() if not key.startswith("message_scalars")}
    return {f"{key}_{name}": value for key, value in new.items()} | kept


def _from_format_1(state: Mapping[str, Any]) -> dict[str, Any]:
    rule = state["setup"].get("rule")
    return {
        **state,
        "setup": _setup(dict(state["setup"])),
        "counters": _counters(state["counters"]),
        "param_groups": [
            {"weight_decay": 0.0, **group, "player": player}
            for player, group in zip("xy", state["param_groups"], strict=True)
        ],
        "nodes": {node: _node(dict(tensors), rule) for node, tensors in state["nodes"].items()},
    }


def _setup(setup: dict[str, Any]) -> dict[str, Any]:
    setup = {"critic_steps": 1, "x's groups": 1, "y's groups": 1} | setup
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
