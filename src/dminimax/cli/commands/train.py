"""`dminimax train`: Hydra's side of a run or a sweep."""

import math
import os
import re
import shlex
import sys
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from dminimax.cli import sweeps
from dminimax.cli.overrides import for_hydra, is_override, parse, quoted
from dminimax.config.composition import plain, readable_errors
from dminimax.config.keys import CONF, key_of
from dminimax.errors import Diverged, OptionError
from dminimax.launch import exits
from dminimax.launch.environment import UNSTEADY_OUT, agreed_time

_LONGEST_GROUP = 128  # W&B refuses more
_PLAIN_PATH = re.compile(r"[\w/.-]+", re.ASCII)


def run(words: list[str]) -> None:
    invocation = _Invocation(words)

    @hydra.main(version_base="1.3", config_path=str(CONF), config_name="config")
    def job(config: DictConfig) -> float | None:
        state: Any = HydraConfig.get()
        if state.mode != RunMode.MULTIRUN:
            with exits.reported():  # to any exception but an exit, Hydra adds a line of its own
                return invocation.run_job(plain(config), state)
        try:
            with exits.reported(f"job-{state.job.num}"):
                return invocation.run_job(plain(config), state)
        except exits.Reported as failure:
            if failure.code == Diverged.exit_code:  # a result like any other, and the worst
                return -math.inf if "maximize" in str(state.sweeper.get("direction")) else math.inf
            message = f"job {state.job.num} of the sweep failed, as its output says"
            raise sweeps.JobFailed(message) from None

    sys.argv = ["dminimax train", *invocation.for_hydra()]
    os.environ["HYDRA_FULL_ERROR"] = "1"  # errors then reach us, to be printed without a traceback
    with sweeps.ending_any_sweep(), readable_errors():
        job()


class _Invocation:
    """One command line. `state` in the methods is Hydra's own config, for the job at hand."""

    def __init__(self, words: list[str]) -> None:
        self._flags = [word for word in words if not is_override(word)]
        self._overrides = [word for word in words if is_override(word)]
        self._time = agreed_time()
        self._one_out = _one_out(self._overrides)
        self._dated_sweep = f"multirun/{self._time}"

    def for_hydra(self) -> list[str]:
        """Hydra wants the overrides side by side. Ours come first, so that the user's win."""
        ours = [f"hydra.sweep.dir={quoted(self._one_out or self._dated_sweep)}"]
        if not exits.is_first_rank():
            ours.append("hydra/hydra_logging=none")
        return [*ours, *map(for_hydra, self._overrides), *self._flags]

    def run_job(self, config: dict[str, Any], state: Any) -> float | None:
        """Returns the objective, for sweepers that search."""
        out = self._out(config, state)
        config["out"] = str(out)
        overrides = [word.removeprefix("++") for word in state.overrides.task]  # as they were typed
        drawn: set[str] = set()
        if state.mode == RunMode.MULTIRUN:
            if config["wandb"]["group"] is None:
                config["wandb"]["group"] = os.path.relpath(state.sweep.dir)[-_LONGEST_GROUP:]
            config["report"] = None  # one follows the whole sweep
            if sweeps.is_requeued(state):
                config["resume"] = "auto"
            if sweeps.is_search(state.sweeper):
                drawn = set(overrides) - set(self._overrides)

        # These wait for torch, which --help and a mistyped key should not.
        from dminimax.launch.placing import Submission, launch
        from dminimax.training.best import objective

        summary = launch(Submission(config, overrides, self._resume_advice(out, state), drawn))
        return None if summary is None else objective(config["objective"], summary)

    def _out(self, config: dict[str, Any], state: Any) -> Path:
        in_sweep = state.mode == RunMode.MULTIRUN
        if config["out"] is not None and not (in_sweep and self._one_out):
            return Path(state.runtime.cwd, Path(str(config["out"])).expanduser())
        dated = state.sweep.dir == self._dated_sweep if in_sweep else state.run.dir == "."
        if dated and config["resume"] == "auto":
            raise OptionError(UNSTEADY_OUT)
        if dated and not in_sweep:
            return Path(state.runtime.cwd, "outputs", self._time)
        return Path(state.runtime.output_dir)

    def _resume_advice(self, out: Path, state: Any) -> str:
        """For a job of a sweep, this resumes the whole sweep."""
        overrides = [word for word in self._overrides if key_of(word) != "resume"]
        in_sweep = state.mode == RunMode.MULTIRUN
        if in_sweep and not sweeps.can_repeat(state.sweeper):
            command = shlex.join(["dminimax", "train", _out_word(out), "resume=auto"])
            return f"{sweeps.NOT_REPEATABLE}. To finish this job alone:\n  {command}"
        if not in_sweep or out == Path(state.runtime.output_dir):
            folder = Path(state.runtime.cwd, state.sweep.dir) if in_sweep else out
            overrides = [word for word in overrides if key_of(word) != "out"]
            overrides.append(_out_word(folder))
        command = shlex.join(["dminimax", "train", *self._flags, *overrides, "resume=auto"])
        note = "\nUnder torchrun, the same words follow its -m." * exits.is_under_torchrun()
        return f"To continue:\n  {command}{note}"


def _out_word(folder: Path) -> str:
    return f"out={folder if _PLAIN_PATH.fullmatch(str(folder)) else quoted(str(folder))}"


def _one_out(overrides: list[str]) -> str | None:
    """An `out` that is the same for all jobs, and so names a sweep's folder."""
    outs = [parse(for_hydra(word)) for word in overrides if key_of(word) == "out"]
    out = outs[-1].value() if outs and outs[-1] else None
    return str(Path(out).expanduser()) if out and isinstance(out, str) and "${" not in out else None
