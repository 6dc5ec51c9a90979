"""One `dminimax train` command line: what Hydra gets, where jobs write, and how to repeat it."""

import os
import re
import shlex
from pathlib import Path
from typing import Any

from hydra.types import RunMode

from dminimax.cli.overrides import for_hydra, is_override, parse, quoted
from dminimax.cli.sweeps import NOT_REPEATABLE, can_repeat
from dminimax.config.keys import key_of
from dminimax.errors import OptionError
from dminimax.launch import exits
from dminimax.launch.folders import UNSTEADY_OUT, agreed_time

_PLAIN_PATH = re.compile(r"[\w/.-]+", re.ASCII)


class Invocation:
    """`state` in the methods is Hydra's own config, for the job at hand."""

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

    def out(self, config: dict[str, Any], state: Any) -> Path:
        in_sweep = state.mode == RunMode.MULTIRUN
        if config["out"] is not None and not (in_sweep and self._one_out):
            return Path(state.runtime.cwd, Path(str(config["out"])).expanduser())
        dated = state.sweep.dir == self._dated_sweep if in_sweep else state.run.dir == "."
        if dated and config["resume"] == "auto":
            raise OptionError(UNSTEADY_OUT)
        if dated and not in_sweep:
            return Path(state.runtime.cwd, "outputs", self._time)
        return Path(state.runtime.output_dir)

    def drawn(self, overrides: list[str]) -> set[str]:
        """Those of a job's that are not on the command line as they stand."""
        return set(overrides) - set(self._overrides)

    def resume_advice(self, out: Path, state: Any) -> str:
        """For a job of a sweep, this resumes the whole sweep."""
        overrides = [word for word in self._overrides if key_of(word) != "resume"]
        in_sweep = state.mode == RunMode.MULTIRUN
        if in_sweep and not can_repeat(state.sweeper):
            command = shlex.join(["dminimax", "train", _out_word(out), "resume=auto"])
            return f"{NOT_REPEATABLE}. To finish this job alone:\n  {command}"
        if not in_sweep or out == Path(state.runtime.output_dir):
            folder = Path(state.runtime.cwd, state.sweep.dir) if in_sweep else out
            overrides = [word for word in overrides if key_of(word) != "out"]
            overrides.append(_out_word(folder))
        command = shlex.join(["dminimax", "train", *self._flags, *overrides, "resume=auto"])
        note = "\nUnder torchrun, the same words follow its -m." * (
            "TORCHELASTIC_RUN_ID" in os.environ
        )
        return f"To continue:\n  {command}{note}"


def _out_word(folder: Path) -> str:
    return f"out={folder if _PLAIN_PATH.fullmatch(str(folder)) else quoted(str(folder))}"


def _one_out(overrides: list[str]) -> str | None:
    """An `out` that is the same for all jobs, and so names a sweep's folder."""
    outs = [parse(for_hydra(word)) for word in overrides if key_of(word) == "out"]
    out = outs[-1].value() if outs and outs[-1] else None
    return str(Path(out).expanduser()) if out and isinstance(out, str) and "${" not in out else None
