"""A job runs in this process, in workers that it starts, or nowhere for a dry run."""

import json
import logging
import math
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import torch
from pydantic import Field

from dminimax.comm.joining import launched
from dminimax.comm.preemption import Stopped
from dminimax.comm.processes import LONGEST_TIMEOUT, SETUP_SECONDS, Processes
from dminimax.config.assembly import assemble
from dminimax.config.inheritance import with_saved_values
from dminimax.config.keys import check_launch_keys
from dminimax.config.recipe import Recipe, counts_sites
from dminimax.errors import OptionError
from dminimax.gossip.options import MOST_DELAY
from dminimax.launch import exits
from dminimax.launch.workers import run_workers
from dminimax.problem import Problem
from dminimax.problems import LanguageModel
from dminimax.reporting import closing
from dminimax.reporting.run_folder import read_run
from dminimax.runs.lock import has_begun, refuse_existing_run
from dminimax.settings.options import Count, check
from dminimax.training import at_home
from dminimax.training.dry_run import describe_job
from dminimax.training.job import Job
from dminimax.training.loop import train

_MOST_PROCS = 512
_LONG_WAIT = 0.3  # of the steps' time

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Submission:
    """A job as the command line or `dminimax.train` asks for it.

    Args:
        overrides: what the user gave, in the command line's words.
        drawn: those of them that a search chose.
        built_in_only: whether a resume refuses all other code that only the run's folder names.
    """

    config: dict[str, Any]
    overrides: list[str]
    resume_advice: str
    drawn: Collection[str] = ()
    built_in_only: bool = False


@exits.passing_on_preemption()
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
        _rehearse_here(request)
        return None
    if procs == started:
        summary: dict[str, Any] | None = _run_here(request)
    else:
        check("procs", procs, Annotated[Count, Field(le=_MOST_PROCS)])
        # Even the checks run apart, so that this process stays fit to fork.
        run_workers(partial(_check_here, request), 1)
        run_workers(partial(_run_here, request), procs)
        summary = read_run(Path(config["out"])).summary
    if report_options is not None and rank == 0:
        from dminimax.reporting.page import report

        report([config["out"]], **report_options)
    return summary


def _run_here(request: Submission) -> dict[str, Any]:
    with default_dtype_kept():
        with _setup_processes(request.config) as processes:
            job = assemble(*_resumed(request, processes), processes)
            with processes.sharing_errors():
                compares = at_home.is_wanted(job)
        _describe_data(job, processes)
        try:
            summary, waiting = train(job, exits.give_up)
            table = _compare_sites(job, summary) if compares else None
        except Stopped as stop:
            exits.tell(f"{stop}. {request.resume_advice}")
            raise SystemExit(stop.exit_code) from None
    lines = [closing.sites_text(table)] if table else []
    if processes.rank == 0:
        whose = ", on this site's rows" * job.scores_alone
        problem = job.first
        generates = isinstance(problem, LanguageModel)
        answers = type(problem).answer is not Problem.answer
        lines = [closing.closing_words(summary, job.config, whose), *lines]
        lines += [waiting_report(waiting, job.config)] if waiting else []
        lines.append(closing.next_commands(job.out, can_predict=answers, can_export=generates))
    print(*lines, sep="\n", end="\n" * bool(lines), flush=True)
    return summary


def _check_here(request: Submission) -> None:
    """Refuse what is wrong whatever the data, before workers are started."""
    with _setup_processes(request.config) as processes:
        config, overrides = _resumed(request, processes)
        if not counts_sites(config):  # or the data would be read twice
            Recipe(config, overrides, asks=False)
    if request.config["resume"] == "never":
        refuse_existing_run(Path(request.config["out"]))


def _rehearse_here(request: Submission) -> None:
    with default_dtype_kept(), _setup_processes(request.config) as processes:
        job = assemble(*_resumed(request, processes), processes, sample=True)
        with processes.sharing_errors():
            at_home.is_wanted(job)
            _describe_data(job, processes)
            if processes.rank == 0:
                print(describe_job(job, processes), flush=True)


def _compare_sites(job: Job, summary: dict[str, Any]) -> dict[str, Any] | None:
    with Processes(LONGEST_TIMEOUT - 1) as processes:  # one site may take far longer than another
        processes.keeps_errors = job.is_apart
        return at_home.compare_sites(job, processes, summary["step"])


def _describe_data(job: Job, processes: Processes) -> None:
    if job.shards is not None and (processes.rank == 0 or (job.is_apart and job.place == 0)):
        print(job.shards.summary, file=sys.stderr, flush=True)
        if job.encoding and (positive := job.encoding.positive):
            print(f"Positive: {', '.join(positive)} (problem.positive chooses)", file=sys.stderr)
        for note in job.shards.notes:
            _logger.warning("%s", note)
        if job.settings.chooses_on_held_out and job.settings.validation is None:
            _logger.warning(
                "this run began by choosing best on the test samples, which flatters it"
            )


@contextmanager
def default_dtype_kept() -> Iterator[None]:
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


def _resumed(request: Submission, processes: Processes) -> tuple[dict[str, Any], list[str]]:
    """With separate disks, only one host has the run's config."""
    config, overrides = request.config, request.overrides
    out, saved = Path(config["out"]), None
    with processes.sharing_errors():
        if config["resume"] == "auto" and has_begun(out):
            run = read_run(out)
            saved = json.dumps([run.config, run.overrides()], default=str)
    if found := [each for each in processes.gather(saved) if each]:
        with processes.sharing_errors():
            theirs, earlier = json.loads(found[0])
            config, overrides = with_saved_values(
                config, overrides, theirs, earlier, request.drawn, request.built_in_only
            )
            check_launch_keys(config)
    return config, overrides


def waiting_report(share: float, config: dict[str, Any]) -> str:
    report = f"Waiting for other processes took {share:.0%} of the steps' time."
    if share < _LONG_WAIT:
        return report
    network, remedy = config["network"], "try links=slow"
    if network["rank"]:
        # So many steps' computing would cover the time that a sum is on its way.
        steps = (network["delay"] or share) / max(1 - share, 0.01)
        delay = min(math.ceil(round(steps, 6)), MOST_DELAY)
        remedy = (
            f"raise accumulate or batch_size, or try network.delay={delay}, which would hide the "
            "wait at some cost in accuracy"
        )
    elif network["delay"]:
        remedy = f"raise network.local_steps from {network['local_steps']}"
    elif config["graph"]["_target_"] == "dminimax.graphs.centralized":
        remedy += " with graph=one_peer"
    return f"{report} If the links are the cause, and not a slow node or shared cores, {remedy}."
