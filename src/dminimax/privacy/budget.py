"""What each hosted node has spent. It is on disk before the release, so it never goes back."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, ValidationError

from dminimax.errors import DminimaxError
from dminimax.files.storage import read_whole, write_whole
from dminimax.privacy import accountant, entropy

_RESERVED_SHARE = 0.01  # of the steps, which a crash may cost beside those that it drops


class _Ledger(BaseModel):
    format: int = 1
    census: float = 0.0
    steps: int = 0
    plan: dict[str, float] | None = None
    counts: dict[str, list[float]] | None = None


class Budget:
    """It is also the census's `Noise`.

    Attributes:
        census: the sum of 1/σ² over the census's releases.
        steps: the gradients that have been released, those of dropped work included.
        plan: the noise's `sigma`, the sampling `rate`, and the `steps` that ε allows.
    """

    def __init__(self, folder: Path, hosted: range, epsilon: float, delta: float) -> None:
        self._files = {node: folder / f"node-{node}.json" for node in hosted}
        self._epsilon, self._delta = epsilon, delta
        found = {node: _read(file) for node, file in self._files.items() if file.exists()}
        self.is_new = len(found) < len(hosted)
        self.census = max((own.census for own in found.values()), default=0.0)
        self.steps = self._written = max((own.steps for own in found.values()), default=0)
        self.plan = next((own.plan for own in found.values() if own.steps and own.plan), {})
        self.kept: dict[int, Any] = {node: own.counts for node, own in found.items() if own.counts}

    def release(self, sensitivity: float) -> float:
        if self.steps:
            folder = next(iter(self._files.values())).parent
            raise DminimaxError(f"{folder} is of a run that has begun, so it allows no new census")
        sigma = accountant.census_sigma(self._epsilon, self._delta)
        self.census += sigma**-2
        self.write()
        return sigma * sensitivity

    def added(self, values: np.ndarray, deviation: float) -> np.ndarray:
        return values + deviation * entropy.normal(values.shape).numpy()

    def threshold(self, deviation: float, lists: int) -> float:
        from scipy.stats import norm

        # The budget allows up to twenty releases, and each might be of names.
        return 1 + deviation * norm.isf(accountant.NAMES_SHARE * self._delta / lists / 20)

    def keep(self, counts: dict[int, Any]) -> None:
        self.kept = counts
        self.write()

    def planned(self, rate: float, steps: int) -> dict[str, float]:
        sigma = accountant.sigma_for(self._epsilon, self._delta, self.census, rate, steps)
        promise = {"epsilon": self._epsilon, "delta": self._delta}
        return {"sigma": sigma, "rate": rate, "steps": steps} | promise

    def catch_up(self, others: list[tuple[float, int]]) -> None:
        """Given the other processes' `census` and `steps`, so that all stop together."""
        self.census, self.steps = map(max, zip((self.census, self.steps), *others, strict=True))

    @property
    def is_spent(self) -> bool:
        return self.steps >= self.plan["steps"]

    def spend(self) -> None:
        """Before each gradient."""
        if self.steps >= self._written:
            self._count_others()
        if self.is_spent:
            raise DminimaxError(f"ε = {self._epsilon:g} is spent, after {self.steps:,} gradients")
        self.steps += 1
        if self.steps > self._written:
            self.write(min(self.steps + _RESERVED_SHARE * self.plan["steps"], self.plan["steps"]))

    @property
    def epsilon(self) -> float:
        sigma, rate = self.plan["sigma"], self.plan["rate"]
        return accountant.epsilon_of(self.census, sigma, rate, self.steps, self._delta)

    def _count_others(self) -> None:
        """Another Budget may have had the folder since, as when a notebook's cell is run again."""
        saved = max((_read(f).steps for f in self._files.values() if f.exists()), default=0)
        if saved > self._written:
            self.steps, self._written = max(self.steps, saved), saved

    def write(self, reserved: float = 0) -> None:
        self._count_others()
        self._written = max(self.steps, int(reserved))
        for node, file in self._files.items():
            own = {"census": self.census, "steps": self._written, "counts": self.kept.get(node)}
            write_whole(file, json.dumps({"format": 1, "plan": self.plan or None} | own).encode())


def _read(file: Path) -> _Ledger:
    try:
        ledger = _Ledger.model_validate_json(read_whole(file))
    except ValidationError:
        raise DminimaxError(f"{file} is damaged, so the ε that was spent is not known") from None
    if ledger.format > 1:
        raise DminimaxError(f"{file} was written by a newer dminimax; upgrade it")
    return ledger
