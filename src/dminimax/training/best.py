"""Choosing by a metric: the best model so far, when to stop early, and a sweeper's objective."""

import math
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from dminimax.errors import OptionError, suggest
from dminimax.runs.model_files import Players
from dminimax.training.job import OF_TRAINING
from dminimax.training.scoring import on_validation
from dminimax.training.weights import copied

_USUAL = ("test_accuracy", "auc", "test_mse", "test_perplexity", "grad_norm_sq", "loss", "step")
_HIGHER = re.compile(
    r"(\w+_)?(accuracy|auc|f1|recall|precision|r2|(inception|classifier)_score|rarest_class_share)"
)
_LOWER = re.compile(
    r"(\w+_)?(loss|mse|rmse|mae|error|distance|fid|norm_sq|gap|difference|perplexity)"
)


@dataclass
class Best:
    """`wish` is a metric, perhaps after "min:" or "max:", or True for the usual one."""

    wish: str | bool
    patience: int | None
    has_validation: bool
    most_gap: float | None = None
    """Of `fair`. A model that is further beyond it is worse, whatever its metric."""
    is_warm: bool = False
    """Whether the model of step 0 is trained. Otherwise its gap is no merit."""
    step: int | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    players: Players = field(default_factory=dict)
    output: tuple[float, float] | None = None
    """The calibration of that model's scores."""
    misses: int = 0
    """Evaluations since the best."""
    scored_by: list[int] | None = None
    """The nodes behind `metrics`, unless they were all."""

    @property
    def is_out_of_patience(self) -> bool:
        return self.patience is not None and self.misses >= self.patience

    def needs_scoring(self, members: list[int] | None) -> bool:
        """Scores over other nodes cannot be compared, and an earlier release's have no gap."""
        lacks_gap = self.most_gap is not None and "training_gap" not in self.metrics
        return self.scored_by != members or lacks_gap

    def consider(
        self,
        row: Mapping[str, float],
        measured: Collection[str],
        players: Callable[[], Players],
        *,
        is_new: bool,
    ) -> bool:
        """`measured` names the entries of an evaluation's row that describe the model.

        Returns whether it is the best so far.
        """
        metric, sign = self._metric([*measured, "loss"])
        value, record = sign * row.get(metric, math.nan), sign * self.metrics.get(metric, math.nan)
        ours = -self._excess(row["step"], row), value
        if value > -math.inf and (
            math.isnan(record) or ours > (-self._excess(self.step, self.metrics), record)
        ):
            self.metrics = {name: row[name] for name in (*measured, metric)}
            self.step, self.players, self.misses = int(row["step"]), players(), 0
            return True
        self.misses += row["step"] > 0 and is_new
        return False

    def summary(self) -> dict[str, float]:
        found = {} if self.step is None else {"step": self.step, **self.metrics}
        return {f"best_{name}": value for name, value in found.items()}

    def save(self) -> dict[str, Any]:
        settings = ("wish", "patience", "has_validation", "most_gap", "is_warm")
        return {key: value for key, value in vars(self).items() if key not in settings}

    def load(self, saved: Mapping[str, Any]) -> None:
        vars(self).update(saved, players={n: copied(each) for n, each in saved["players"].items()})

    def mark(self) -> object:
        return self.step, self.misses, self.scored_by

    def _excess(self, step: float | None, metrics: Mapping[str, float]) -> float:
        gap = metrics.get("training_gap", 0) if step or self.is_warm else math.inf
        return 0 if self.most_gap is None else max(gap - self.most_gap, 0)

    def _metric(self, known: Collection[str]) -> tuple[str, int]:
        direction, _, name = ("" if self.wish is True else str(self.wish)).rpartition(":")
        metric = _chosen("best", f"test_{name}" if f"test_{name}" in known else name or None, known)
        is_fair = (
            metric == "loss" or OF_TRAINING.fullmatch(metric) or metric.startswith("validation_")
        )
        if self.has_validation and not is_fair:
            raise OptionError(
                f"best needs {metric} on the validation samples, which are too few to give it; "
                "raise validation"
            )
        higher, lower = (bool(words.fullmatch(metric)) for words in (_HIGHER, _LOWER))
        if direction not in ("min", "max") and (direction or higher == lower):
            raise OptionError(f"best must say which way is better: max:{name} or min:{name}")
        return metric, 1 if direction == "max" or (higher and not direction) else -1


def objective(name: str | None, summary: Mapping[str, Any]) -> float:
    """Of the best model if one was kept, and on the validation samples if there are any."""
    metric = _chosen("objective", name, summary)
    value = summary.get(f"best_{metric}", summary[metric])
    return math.nan if value is None else value


def _chosen(key: str, name: str | None, known: Collection[str]) -> str:
    name = name or next(usual for usual in _USUAL if usual in known)
    if name not in known:
        raise OptionError(f"{key} cannot be {name!r}; {suggest(name, known)}")
    return on_validation(name) if on_validation(name) in known else name
