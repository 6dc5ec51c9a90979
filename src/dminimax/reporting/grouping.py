"""Runs that differ only by their seed form a group, named by what sets it apart."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dminimax.errors import DminimaxError, suggest
from dminimax.reporting.run_folder import RunFolder

_CHOICES = ("method", "problem", "data", "graph", "partition", "project_y", "project_x")
_BOOKKEEPING = {
    "checkpoint_every",
    "eval_every",
    "key",
    "listen",
    "log_every",
    "node",
    "objective",
    "out",
    "peers",
    "procs",
    "quorum",
    "resume",
    "seed",
    "start_timeout",
    "timeout",
    "wandb",
}


@dataclass(frozen=True, eq=False)
class Group:
    settings: dict[str, Any]  # by dotted key; "method" holds a name such as "dadast"
    runs: list[RunFolder]

    @property
    def unfinished(self) -> list[RunFolder]:
        return [run for run in self.runs if run.summary is None]


@dataclass(frozen=True)
class Comparison:
    groups: list[Group]
    keys: list[str]  # enough settings to tell every group from every other

    def label(self, group: Group, *, without: Iterable[str | None] = ()) -> str:
        keys = [key for key in self.keys if key in group.settings and key not in without]
        parts = [self.phrase(key, group.settings[key]) for key in keys]
        return ", ".join(parts) or str(group.settings.get("method", "run"))

    def phrase(self, key: str, value: Any) -> str:
        """`ring` or `lr_x=0.1`: as little of the key as is still clear."""
        if key in _CHOICES and value != "none":
            return str(value)
        short = key.rpartition(".")[2]
        clash = any(other != key and other.rpartition(".")[2] == short for other in self.keys)
        return f"{key if clash else short}={spell(value)}"

    def split(self, key: str | None) -> dict[str, list[Group]]:
        """The groups of each panel, by its title."""
        if key is None:
            return {"": self.groups}
        panels: dict[str, list[Group]] = {}
        for group in sorted(self.groups, key=lambda group: rank(group.settings.get(key))):
            panels.setdefault(self.phrase(key, group.settings.get(key)), []).append(group)
        return panels


def compare(runs: Sequence[RunFolder], asked: Sequence[str] = ()) -> Comparison:
    """Group the runs. The `asked` keys, which a plot is to be laid out by, always count."""
    flat = [{"project_x": "none"} | _flatten(run.config) for run in runs]
    known = list(dict.fromkeys(key for settings in flat for key in settings))
    for key in asked:
        if key not in known:
            raise DminimaxError(f"no run has the config key {key}; {suggest(key, known)}")
    counted = [key for key in known if key in asked or key.split(".")[0] not in _BOOKKEEPING]
    found: dict[tuple[Any, ...], Group] = {}
    for run, settings in zip(runs, flat, strict=True):
        kept = {key: settings[key] for key in counted if key in settings}
        identity = tuple(rank(kept.get(key)) for key in counted)
        found.setdefault(identity, Group(kept, [])).runs.append(run)
    groups = list(found.values())
    keys = _telling_keys(groups, _by_preference(counted, asked, runs))
    groups.sort(key=lambda group: [rank(group.settings.get(key)) for key in keys])
    return Comparison(groups, keys)


def spell(value: Any) -> str:
    """A value as it would be typed in an override."""
    if value is None:
        return "null"
    return str(value).lower() if isinstance(value, bool) else str(value)


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def rank(value: Any) -> tuple[int, Any]:
    """Orders values of any type, 1 and 1.0 alike. D-AdaST leads, and so keeps its colour."""
    if is_number(value):
        return 0, value
    return 1 if spell(value).startswith("dadast") else 2, spell(value)


def _flatten(config: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in config.items():
        key = f"{prefix}{name}"
        if name == "_target_" and prefix:
            target = spell(value or "none")
            ours = target.startswith("dminimax.")
            flat[prefix[:-1]] = target.rpartition(".")[2] if ours else target
        elif isinstance(value, Mapping):
            flat |= _flatten(value, f"{key}.")
        else:
            flat[key] = "none" if key in _CHOICES and value is None else value
    return flat


def _by_preference(keys: list[str], asked: Sequence[str], runs: Sequence[RunFolder]) -> list[str]:
    """Choices first, as their options differ by mere defaults; then what the user swept."""
    overrides = [set(run.overrides()) for run in runs]
    varying = set.union(*overrides) - set.intersection(*overrides)
    swept = {override.partition("=")[0].lstrip("+~") for override in varying}
    choices = sorted((key for key in _CHOICES if key in keys), key=lambda key: key not in swept)
    others = [key for key in keys if key not in _CHOICES]
    return choices + sorted(others, key=lambda key: (key not in asked, key not in swept))


def _telling_keys(groups: list[Group], candidates: list[str]) -> list[str]:
    """Keep a key only if it separates groups that the keys before it leave together."""

    def kinds(keys: list[str]) -> int:
        return len({tuple(rank(group.settings.get(key)) for key in keys) for group in groups})

    keys: list[str] = []
    for key in candidates:
        if kinds([*keys, key]) > kinds(keys):
            keys.append(key)
    return keys
