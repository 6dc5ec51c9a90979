"""Where a job runs: in this process, in workers that it starts, or nowhere for a dry run."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from dminimax.cli.launch.running import check_here, rehearse_here, run_here
from dminimax.cli.launch.workers import MOST_PROCS, run_workers
from dminimax.cluster.joining import launched
from dminimax.errors import OptionError
from dminimax.reporting.run_folder import read_run
from dminimax.settings.options import Count, check


def launch(
    config: dict[str, Any], overrides: list[str], resume_command: str
) -> dict[str, Any] | None:
    """The final metrics, or None after a dry run."""
    _, started = launched()
    procs = config["procs"] = config["procs"] or started
    if started > 1 and procs != started:
        raise OptionError(f"procs is {procs}, but torchrun started {started}; leave procs out")
    if config.pop("dry_run"):
        rehearse_here(config, overrides)
        return None
    if procs == started:
        return run_here(config, overrides, resume_command)
    check("procs", procs, Annotated[Count, Field(le=MOST_PROCS)])
    # Even the checks run apart, so that this process stays fit to fork.
    run_workers(partial(check_here, config, overrides), 1)
    run_workers(partial(run_here, config, overrides, resume_command), procs)
    return read_run(Path(config["out"])).summary
