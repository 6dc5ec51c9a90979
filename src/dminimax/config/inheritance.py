"""On a resume, a value that the user did not give comes from the run's own config.yaml.

So a run goes on as it began, whatever a later release has made the defaults.
"""

import copy
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from dminimax.config.components import recorded
from dminimax.config.composition import compose
from dminimax.config.keys import COMPONENTS, CONF, SECTIONS, key_of, set_at
from dminimax.config.trust import require_trusted
from dminimax.errors import DminimaxError
from dminimax.optim.migrations import is_retired, with_current_names

_OF_THIS_COMMAND = ("out", "resume", "procs")
Place = tuple[str, ...]


def with_saved_values(
    config: dict[str, Any],
    overrides: list[str],
    saved: dict[str, Any],
    earlier: list[str],
    drawn: Collection[str] = (),
    built_in_only: bool = False,
) -> tuple[dict[str, Any], list[str]]:
    """The config to run, and both commands' overrides. `earlier` has those of the first.

    What a search has `drawn` must be as it was, or one trial would get the score of another.
    With `built_in_only`, not even the user's own code is run on the folder's word.
    """
    saved, earlier = with_current_names(saved), with_current_names(earlier)
    for word in (word for word in drawn if word not in earlier):
        raise DminimaxError(f"cannot resume {config['out']}: the search now draws {word} for it")
    keys = {key_of(word).lstrip("~") for word in overrides}
    united = [*(word for word in earlier if key_of(word) not in keys), *overrides]
    # A file that the first command chose too brings nothing new, and the problem cannot change.
    repeated = [word for word in overrides if word in earlier or key_of(word) == "problem"]
    defaults = dict(_leaves(compose([*filter(_is_built_in, repeated)])))
    given = {
        path: value
        for path, value in _leaves(config)
        if path[0] in _OF_THIS_COMMAND
        or any(".".join(path[:depth]) in keys - {*COMPONENTS} for depth in range(1, len(path) + 1))
        or defaults.get(path, NotImplemented) != value  # as from a file of the user's
    }
    inherited = copy.deepcopy({key: saved[key] for key in config if key in saved})
    for group in [group for group in COMPONENTS if group in inherited]:
        if not isinstance(inherited[group], dict):
            raise DminimaxError(f"{Path(config['out'], 'config.yaml')} is damaged: see its {group}")
        target, kept = recorded(config[group].get("_target_")), inherited[group].get("_target_")
        is_chosen = group in keys or (group, "_target_") in given
        choices = {word for word in (*earlier, *overrides) if key_of(word) == group}
        # A problem's own set is recorded as none, if it is a function.
        may_be_own = group.startswith("project") and kept is None and f"{group}=none" not in united
        if len(choices) > 1 or (is_chosen and target not in (kept, None)) or may_be_own:
            del inherited[group]
    if any(path[0] == "stepsizes" for path in given):
        for key in ("lr_x", "lr_y"):
            if not any(key_of(word) == f"method.{key}" for word in earlier):
                inherited.get("method", {}).pop(key, None)
    inherited |= _current_network(saved)
    merged = config | inherited
    merged |= {key: config[key] | merged[key] for key in SECTIONS if isinstance(merged[key], dict)}
    for path, value in given.items():
        set_at(merged, path, value)
    was, now = (dict(_leaves(each)).get(("privacy", "epsilon")) for each in (saved, merged))
    if was and not now:  # before any census, which would have no noise
        raise DminimaxError(
            f"cannot resume {config['out']}: privacy.epsilon was {was}, and must stay"
        )
    for key, name in _code_in(merged, given):
        require_trusted(key, name, Path(config["out"]), built_in_only=built_in_only)
    return merged, united


def _current_network(saved: Mapping[str, Any]) -> dict[str, Any]:
    """The keys under which a run of an earlier release goes on."""
    if not isinstance(network := saved.get("network"), dict) or "rank" in network:
        return {}
    if not is_retired(network | {"method": saved.get("method")}):
        return {
            "network": {"rank": 0} | {k: v for k, v in network.items() if k != "drift_correction"}
        }
    if isinstance(graph := saved.get("graph"), dict) and graph.get("link_loss"):  # a sum has none
        return {"network": {"rank": 0, "local_steps": network.get("local_steps"), "delay": 0}}
    return {"network": {}, "links": "slow"}


def _is_built_in(word: str) -> bool:
    group, _, choice = word.partition("=")
    return (CONF / group.lstrip("+") / f"{choice}.yaml").is_file()


def _leaves(config: Mapping[str, Any]) -> Iterator[tuple[Place, Any]]:
    for key, value in config.items():
        if type(value) is dict and value and all(isinstance(name, str) for name in value):
            yield from (((key, *path), leaf) for path, leaf in _leaves(value))
        elif key not in COMPONENTS:
            yield (key,), value


def _code_in(value: Any, given: Collection[Place], path: Place = ()) -> Iterator[tuple[str, Any]]:
    """The keys that name code and were not given, in lists such as `_args_` too."""
    if path in given:
        return
    if path[-1:] == ("_target_",) or path == ("problem", "classifier"):
        yield ".".join(path), value
    elif isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _code_in(each, given, (*path, str(key)))
