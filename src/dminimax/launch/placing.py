"""Where a job runs: in this process, in workers that it starts, or nowhere for a dry run."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from dminimax.comm.joining import launched
from dminimax.errors import OptionError
from dminimax.launch.exits import passing_on_preemption
from dminimax.launch.running import Submission, check_here, rehearse_here, run_here
from dminimax.launch.workers import MOST_PROCS, run_workers
from dminimax.reporting.run_folder import read_run
from dminimax.settings.options import Count, check


@passing_on_preemption()
def launch(request: Submission) -> dict[str, Any] | None:
    """The final metrics, or None after a dry run."""
    config, (rank, started) = request.config, launched()
    is_lone_site = config["peers"] is not None and started == 1
    procs = config["procs"] = config["procs"] or (
        config["procs_per_node"] if is_lone_site else started
    )
    if started > 1 and procs != started:
        raise OptionError(f"procs is {procs}, but torchrun started {started}; leave procs out")
    report_options = config.pop("report")
    if config.pop("dry_run"):
        rehearse_here(request)
        return None
    if procs == started:
        summary: dict[str, Any] | None = run_here(request)
    else:
        check("procs", procs, Annotated[Count, Field(le=MOST_PROCS)])
        # Even the checks run apart, so that this process stays fit to fork.
        run_workers(partial(check_here, request), 1)
        run_workers(partial(run_here, request), procs)
        summary = read_run(Path(config["out"])).summary
    if report_options is not None and rank == 0:
        from dminimax.reporting.page import report

        report([config["out"]], **report_options)
    return summary
