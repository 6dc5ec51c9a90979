"""The one description of a job. Ranks, sites and a resume each compare it, less what may differ.

A key counts unless it is listed here, so a new one is checked everywhere from the start.
"""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from dminimax.config import sizing
from dminimax.config.components import Prebuilt, recorded
from dminimax.config.recipe import Recipe
from dminimax.data.shards import Shards
from dminimax.encoding import Encoding

# Paths and devices. What they lead to is described in their place.
_OF_A_HOST = {"data", "graph", "wandb", "device", "out", "peers", "loader_workers", "init_from"}
_OF_A_HOST |= {"key", "listen"}
_OF_NO_EFFECT = {"procs", "resume", "timeout", "start_timeout", "keep_checkpoints", "objective"}
_OF_NO_EFFECT |= {"batch_nodes", "cuda_graph"}
_OF_A_SITE = {"node", "procs_per_node", "alone", "fine_tune", "privacy.min_rows"}
_OF_AN_ATTEMPT = {"steps", "patience", "links", "deadline", "quorum", "gradient_samples"}
_OF_AN_ATTEMPT |= {"log_every", "eval_every", "checkpoint_every", "alone", "fine_tune"}
_OF_AN_ATTEMPT |= {"privacy.masks", "privacy.min_rows"}

OWN_DATA = "the fingerprint of this site's data"


class Description:
    """It grows as the job is built."""

    def __init__(self, recipe: Recipe) -> None:
        graph, self._config = recipe.graph, recipe.config
        self._found: dict[str, Any] = {"data._target_": recorded(self._config["data"])["_target_"]}
        self._found |= {
            "graph": graph.name,
            "the fingerprint of graph's weights": graph.fingerprint,
        }
        for name in "xy":  # wherever they came from: a checkpoint would silently overrule them
            self._found |= {
                f"{name}'s {k}": v for k, v in recipe.method.group_defaults(name).items()
            }
        if isinstance(given := recipe.problem.target, Prebuilt):  # its attributes are its options
            self._found |= {
                f"the problem's {key}": value
                for key, value in vars(given.value).items()
                if isinstance(value, int | float | str) and value == value
                if key not in ("training", "_is_known_to_fit")
            }
        self._open = {"project_x", "project_y", *sizing.KEYS}
        self._own: dict[str, str] = {}

    def complete(self, shards: Shards | None, start: str | None) -> None:
        """Once the data and the problem have settled the rest. `start` is for `init_from`."""
        self._open = set()
        self._found |= shards.identity if shards else {"the fingerprint of data": None}
        self._found["the weights of init_from"] = start
        self._found |= scaling_of(shards.measured) if shards and shards.measured else {}
        if shards and shards.own_fingerprint:
            self._own = {OWN_DATA: shards.own_fingerprint}

    def between_ranks(self) -> dict[str, Any]:
        return self._without(set())

    def between_sites(self) -> dict[str, Any]:
        return self._without(_OF_NO_EFFECT | _OF_A_SITE | self._open)

    def on_resume(self) -> dict[str, Any]:
        # The noise is planned for so many steps.
        is_planned = self._config["privacy"]["epsilon"] is not None
        free = _OF_AN_ATTEMPT - {"steps"} if is_planned else _OF_AN_ATTEMPT
        return self._without(_OF_NO_EFFECT | free) | self._own

    def _without(self, keys: set[str]) -> dict[str, Any]:
        config = {k: v for k, v in recorded(self._config).items() if k not in keys | _OF_A_HOST}
        flat = {key: value for key, value in _flat(config).items() if key not in keys}
        return json.loads(json.dumps(flat | self._found))  # as it will be read back


def scaling_of(encoding: Encoding) -> dict[str, str]:
    found = {}
    if table := encoding.standardisation:
        scaling = _rounded([*table["mean"], *table["scale"]]).encode()
        found["the scaling of the data's columns"] = hashlib.sha256(scaling).hexdigest()[:16]
    if encoding.target:
        found["the mean and scale of the data's targets"] = _rounded(encoding.target.values())
    return found


def _rounded(values: Any) -> str:
    """Hosts may differ in the last bits of a sum."""
    return " and ".join(f"{round(value, 9) + 0.0:.6g}" for value in values)


def _flat(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in config.items():
        flat |= (
            _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
        )
    return flat
