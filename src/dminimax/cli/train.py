"""`dminimax train`: Hydra's side of a run or a sweep."""

import argparse
import math
import os
import re
import sys
from datetime import datetime
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from dminimax.cli import exits, report
from dminimax.cli.configuration import CONF, as_typed, open_options, plain, readable_errors
from dminimax.errors import (
    Diverged,
    DminimaxError,
    LostContact,
    OptionError,
    check_choice,
    check_count,
    check_flag,
)

_DATED_SWEEP = re.compile(r"multirun/\d{4}-\d\d-\d\d/[\d-]+")
_pending_report: list[str] = []


def run(words: list[str]) -> None:
    words = open_options(words)
    overrides = [index for index, word in enumerate(words) if re.match(r"[+~\w][^ ]*=", word)]
    # Hydra wants its overrides side by side, and the user's should win over ours.
    place = overrides[0] if overrides else 0
    words[place:place] = [f"hydra.sweep.dir={_sweep_folder(words)}"]
    sys.argv = ["dminimax train", *words]
    os.environ["HYDRA_FULL_ERROR"] = "1"  # errors then reach us, to be printed without a traceback
    try:
        with readable_errors():
            hydra.main(version_base="1.3", config_path=str(CONF), config_name="config")(_job)()
    finally:
        if _pending_report and not isinstance(sys.exc_info()[1], SystemExit | KeyboardInterrupt):
            parser = argparse.ArgumentParser(prog="dminimax train: report")
            report.add_arguments(parser)
            report.run(parser.parse_args(_pending_report))


def _sweep_folder(words: list[str]) -> str:
    """One `out` for a whole sweep names the sweep's folder."""
    for word in reversed(words):
        if word.startswith("out=") and word != "out=null" and not set(word) & set("$,"):
            return word.removeprefix("out=")
    return f"multirun/{_agreed_time()}"


def _agreed_time() -> str:
    """Rank 0's, or each rank would name a folder of its own."""
    now = datetime.now().strftime("%Y-%m-%d/%H-%M-%S-%f")[:-3]
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        return now
    from dminimax.network.processes import Processes

    with Processes(timeout=300) as processes:
        return processes.gather(now)[0]


def _job(config: DictConfig) -> float | None:
    """Returns the objective, for sweepers that search."""
    state = HydraConfig.get()
    in_sweep = state.mode == RunMode.MULTIRUN
    try:
        return _run_job(plain(config), state, in_sweep)
    except LostContact as error:
        exits.give_up(str(error))
    except DminimaxError as error:
        if not isinstance(error, exits.Reported):
            exits.tell(f"error: {error}", f"job-{state.job.num}" if in_sweep else "last")
        if not in_sweep:
            raise SystemExit(1) from None
        direction = OmegaConf.select(state.sweeper, "direction")  # type: ignore[attr-defined]
        if direction is not None and isinstance(error, Diverged | exits.Reported):
            return -math.inf if "maximize" in str(direction) else math.inf
        raise exits.Reported from None  # Hydra runs the other jobs, then raises this again


def _run_job(config: dict[str, Any], state: Any, in_sweep: bool) -> float | None:
    # These wait for torch, which --help and a mistyped key should not.
    from dminimax.cli.launching import launch
    from dminimax.network.joining import launched

    overrides = as_typed(list(state.overrides.task))
    _check_plain_keys(config)
    config["out"] = _out(config, state, in_sweep)
    if in_sweep and config["wandb"]["group"] is None:
        config["wandb"]["group"] = str(state.sweep.dir)
    options = config.pop("report")
    summary = launch(config, overrides, in_sweep=in_sweep)
    if summary is None:
        return None
    if options is not None and launched()[0] == 0:
        folder = Path(state.runtime.cwd, state.sweep.dir) if in_sweep else config["out"]
        _pending_report[:] = [str(folder), *(f"--{key}={value}" for key, value in options.items())]
    return _objective(config["objective"], summary)


def _check_plain_keys(config: dict[str, Any]) -> None:
    for key in ("procs", "nodes"):
        if config[key] is not None:
            check_count(key, config[key])
    check_flag("dry_run", config["dry_run"])
    check_choice("wandb.mode", config["wandb"]["mode"], ["disabled", "offline", "online"])
    if isinstance(config["resume"], bool) or config["resume"] is None:
        config["resume"] = "auto" if config["resume"] else "never"
    check_choice("resume", config["resume"], ["never", "auto"])


def _out(config: dict[str, Any], state: Any, in_sweep: bool) -> str:
    out = config["out"]
    if out is not None and not (in_sweep and str(out) == str(state.sweep.dir)):
        return str(Path(state.runtime.cwd, Path(str(out)).expanduser()))
    dated = _DATED_SWEEP.fullmatch(str(state.sweep.dir)) if in_sweep else state.run.dir == "."
    if dated and config["resume"] == "auto":
        raise OptionError(
            "resume=auto needs an out that stays the same across restarts, as in out=runs/first"
        )
    if in_sweep or not dated:
        return state.runtime.output_dir
    return str(Path(state.runtime.cwd, "outputs", _agreed_time()))


def _objective(name: str | None, summary: dict[str, Any]) -> float:
    if name is None:
        name = next(
            key
            for key in ("test_accuracy", "auc", "grad_norm_sq", "loss", "step")
            if key in summary
        )
    check_choice("objective", name, summary)
    return math.nan if summary[name] is None else summary[name]
