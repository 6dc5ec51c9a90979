"""`dminimax train`: Hydra's side of a run or a sweep."""

import math
import os
import sys
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from dminimax.cli.invocation import Invocation
from dminimax.cli.sweeps import JobFailed, ending_any_sweep, is_requeued, is_search
from dminimax.config.composition import plain, readable_errors
from dminimax.config.keys import CONF
from dminimax.errors import Diverged
from dminimax.launch import exits

_LONGEST_GROUP = 128  # W&B refuses more


def run(words: list[str]) -> None:
    invocation = Invocation(words)

    @hydra.main(version_base="1.3", config_path=str(CONF), config_name="config")
    def job(config: DictConfig) -> float | None:
        state = HydraConfig.get()
        if state.mode == RunMode.MULTIRUN:
            return _run_sweep_job(config, state, invocation)
        try:
            with exits.reported():
                return _run_job(config, state, invocation)
        except exits.Reported as failure:  # to any other exception, Hydra adds a line of its own
            raise SystemExit(failure.exit_code) from None

    sys.argv = ["dminimax train", *invocation.for_hydra()]
    os.environ["HYDRA_FULL_ERROR"] = "1"  # errors then reach us, to be printed without a traceback
    with ending_any_sweep(), readable_errors():
        job()


def _run_sweep_job(config: DictConfig, state: Any, invocation: Invocation) -> float | None:
    try:
        with exits.reported(f"job-{state.job.num}"):
            return _run_job(config, state, invocation)
    except exits.Reported as failure:
        if failure.exit_code == Diverged.exit_code:  # a result like any other, and the worst
            return -math.inf if "maximize" in str(state.sweeper.get("direction")) else math.inf
        raise JobFailed(f"job {state.job.num} of the sweep failed, as its output says") from None


def _run_job(composed: DictConfig, state: Any, invocation: Invocation) -> float | None:
    """Returns the objective, for sweepers that search."""
    config, in_sweep = plain(composed), state.mode == RunMode.MULTIRUN
    out = invocation.out(config, state)
    config["out"] = str(out)
    if in_sweep and config["wandb"]["group"] is None:
        config["wandb"]["group"] = os.path.relpath(state.sweep.dir)[-_LONGEST_GROUP:]
    if in_sweep:
        config["report"] = None  # one follows the whole sweep
        config["resume"] = "auto" if is_requeued(state) else config["resume"]

    # These wait for torch, which --help and a mistyped key should not.
    from dminimax.launch.placing import launch
    from dminimax.launch.running import Submission
    from dminimax.training.best import objective

    overrides = [word.removeprefix("++") for word in state.overrides.task]  # as they were typed
    drawn = invocation.drawn(overrides) if in_sweep and is_search(state.sweeper) else set()
    summary = launch(Submission(config, overrides, invocation.resume_advice(out, state), drawn))
    return None if summary is None else objective(config["objective"], summary)
