"""Where a job runs: in this process, in workers that it starts, or nowhere for a dry run."""

from functools import partial
from pathlib import Path
from typing import Any

import torch

from dminimax.cli.assembly import assemble
from dminimax.cli.running import run_here, setup_processes, with_saved_nodes
from dminimax.cli.workers import MOST_PROCS, run_workers
from dminimax.errors import OptionError, check_count
from dminimax.network.joining import launched
from dminimax.reporting.run_folder import read_run
from dminimax.training.forecast import forecast
from dminimax.training.records import refuse_existing_run


def launch(
    config: dict[str, Any], overrides: list[str], *, in_sweep: bool
) -> dict[str, Any] | None:
    """The final metrics, or None after a dry run."""
    rank, started = launched()
    procs = config["procs"] = config["procs"] or started
    if started > 1 and procs != started:
        raise OptionError(f"procs is {procs}, but torchrun started {started}; leave procs out")
    dry_run = config.pop("dry_run")
    if procs == started and not dry_run:
        return run_here(config, overrides, in_sweep=in_sweep)

    earlier_dtype = torch.get_default_dtype()
    try:
        with setup_processes(config) as processes:
            job = assemble(with_saved_nodes(config, processes), overrides, processes, sample=True)
            if dry_run:
                if rank == 0:
                    print(forecast(job, processes))
                return None
    finally:
        torch.set_default_dtype(earlier_dtype)
    check_count("procs", procs, at_most=MOST_PROCS)
    if not job.resume:
        refuse_existing_run(job.out)
    del job  # the workers load their own data
    run_workers(partial(run_here, config, overrides, in_sweep=in_sweep), procs)
    return read_run(Path(config["out"])).summary
