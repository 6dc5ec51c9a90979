"""One job in this process, as a lone process or as one worker among several."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from dminimax.cli import exits
from dminimax.cli.config.assembly import assemble
from dminimax.cli.config.composed import check_launch_keys
from dminimax.cli.config.recipe import Recipe
from dminimax.cli.config.resuming import with_saved_values
from dminimax.cluster.preemption import Stopped
from dminimax.cluster.processes import LONGEST_TIMEOUT, SETUP_SECONDS, Processes
from dminimax.reporting.run_folder import read_run
from dminimax.runs.lock import has_begun, refuse_existing_run
from dminimax.training.dry_run import describe_job
from dminimax.training.loop import train


def run_here(config: dict[str, Any], overrides: list[str], resume_command: str) -> dict[str, Any]:
    with _default_dtype_kept():
        with _setup_processes(config) as processes:
            job = assemble(*_resumed(config, overrides, processes), processes)
        try:
            summary = train(job, exits.give_up)
        except Stopped as stop:
            note = "\nUnder torchrun, the same words follow its -m."
            note *= "TORCHELASTIC_RUN_ID" in os.environ
            exits.tell(f"{stop}. To continue:\n  {resume_command}{note}")
            raise SystemExit(stop.exit_code) from None
    if processes.rank == 0:
        _print_summary(summary, job.out)
    return summary


def check_here(config: dict[str, Any], overrides: list[str]) -> None:
    """Refuse what is wrong whatever the data, before workers are started."""
    with _setup_processes(config) as processes:
        Recipe(*_resumed(config, overrides, processes))
    if config["resume"] == "never":
        refuse_existing_run(Path(config["out"]))


def rehearse_here(config: dict[str, Any], overrides: list[str]) -> None:
    with _default_dtype_kept(), _setup_processes(config) as processes:
        job = assemble(*_resumed(config, overrides, processes), processes, sample=True)
        with processes.sharing_errors():
            if processes.rank == 0:
                print(describe_job(job, processes), flush=True)


@contextmanager
def _default_dtype_kept() -> Iterator[None]:
    earlier = torch.get_default_dtype()
    try:
        yield
    finally:
        torch.set_default_dtype(earlier)


def _setup_processes(config: dict[str, Any]) -> Processes:
    """`timeout` is yet to be checked, and may only lengthen the time for setting up."""
    timeout = config["timeout"]
    is_longer = isinstance(timeout, int | float) and SETUP_SECONDS < timeout < LONGEST_TIMEOUT
    return Processes(timeout if is_longer else SETUP_SECONDS)


def _resumed(
    config: dict[str, Any], overrides: list[str], processes: Processes
) -> tuple[dict[str, Any], list[str]]:
    """With separate disks, only one host has the run's config."""
    out, saved = Path(config["out"]), None
    with processes.sharing_errors():
        if config["resume"] == "auto" and has_begun(out):
            run = read_run(out)
            saved = json.dumps([run.config, run.overrides()], default=str)
    if found := [each for each in processes.gather(saved) if each]:
        with processes.sharing_errors():
            config, overrides = with_saved_values(config, overrides, *json.loads(found[0]))
            check_launch_keys(config)
    return config, overrides


def _print_summary(summary: dict[str, Any], out: Path) -> None:
    width = max(map(len, summary), default=0)
    lines = [f"  {name:<{width}}  {_shown(value)}" for name, value in summary.items()]
    print(f"Finished: {out}", *lines, sep="\n", flush=True)


def _shown(value: float | None) -> str:
    if value is None:
        return "not finite"
    return f"{value:,.0f}" if float(value).is_integer() and abs(value) < 1e15 else f"{value:.4g}"
