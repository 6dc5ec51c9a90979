"""The training loop, for every kind of group."""

import contextlib
import logging
import sys
import time
from collections.abc import Callable
from typing import Any

from torch import Tensor
from tqdm import tqdm

from dminimax.comm.group import Interrupted
from dminimax.comm.preemption import StopRequests
from dminimax.errors import NoQuorum
from dminimax.problems import Fair
from dminimax.training.job import Job
from dminimax.training.measuring import log_row
from dminimax.training.trainer import Trainer

_SHOWN = (
    *("loss", "grad_norm_sq", "test_accuracy", "auc", "test_mse", "test_perplexity"),
    *("classifier_frechet_distance", "fid"),
)

_logger = logging.getLogger(__name__)


def train(job: Job, give_up: Callable[[str], object]) -> tuple[dict[str, Any], float]:
    """Run the job on this process's nodes. Every rank gets the final metrics, and the share of
    the steps' time that the processes spent waiting for each other.

    `give_up` reports a reason and ends the process, when a stop request finds a rank missing.
    """
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(job.network.close)
        trainer = Trainer(job, cleanup)
        if not trainer.had_finished:
            trainer.sync()  # a signal ends the wait for the others, as it ends any set-up
        progress = cleanup.enter_context(_progress_bar(trainer))

        def give_up_below_bar(reason: str) -> None:
            progress.close()
            give_up(reason)

        with StopRequests(trainer.processes, give_up_below_bar) as stop:
            try:
                while not trainer.had_finished and _advance(trainer, stop, progress):
                    pass
            except NoQuorum:
                trainer.save_alone()
                stop.raise_if_asked(trainer.step)
                raise
            if trainer.is_over:
                _finish(trainer, progress)
            stop.raise_if_asked(trainer.step)  # at the end too, or a sweep would go on
        own = (trainer.records and trainer.records.last_row, trainer.waiting, trainer.stepping)
        summaries, waiting, stepping = zip(*trainer.processes.gather(own), strict=True)
        return summaries[0], sum(waiting) / (sum(stepping) or 1)


def _advance(trainer: Trainer, stop: StopRequests, progress: tqdm) -> bool:
    """Returns whether there is more to do. What is interrupted is done again after the sync."""
    with contextlib.suppress(Interrupted):
        trainer.sync(stop.is_asked)
        if trainer.attended != trainer.position:
            _do_what_is_due(trainer, progress)
        if trainer.is_over:
            return False
        if stop.may_begin(trainer.step + 1):
            _take_step(trainer)
        elif trainer.is_saved or not trainer.sync(stop.is_asked):
            trainer.save()
            return False
    return True


def _do_what_is_due(trainer: Trainer, progress: tqdm) -> None:
    """It must depend on shared state alone, since members come to it from different pasts."""
    settings, step = trainer.job.settings, trainer.step
    if abs(step - progress.n) > 1:  # catching up is no speed
        progress.n = progress.last_print_n = step
    progress.update(step - progress.n)

    def is_due(every: int) -> bool:
        return every > 0 and step % every == 0

    evaluate = step == 0 or trainer.is_over or is_due(settings.eval_every)
    if evaluate or is_due(settings.log_every):
        row = log_row(trainer, evaluate=evaluate)
        if evaluate or trainer.job.shards is None:
            progress.set_postfix({k: row[k] for k in _SHOWN if k in row}, refresh=False)
    is_last = trainer.is_over or step == trainer.group.members.parting_step
    if is_last or (step and is_due(settings.checkpoint_every)):
        trainer.save()
    trainer.attended = trainer.position


def _take_step(trainer: Trainer) -> None:
    engine, processes = trainer.engine, trainer.processes
    started, waited = time.perf_counter(), processes.waited

    def closure() -> Tensor:
        for group in engine.param_groups:
            for parameter in group["params"]:
                parameter.grad = None
        request = engine.executor.oracle.request
        return trainer.hosted.backward(request.players, request.same_sample)

    factor = trainer.job.lr_share * trainer.job.settings.lr_factor(trainer.step)
    for group in engine.param_groups:
        group["lr"] = factor * trainer.job.method.group_defaults(group["player"])["lr"]
    with processes.aborting_on_error():
        with trainer.timed.noting("loss"):
            trainer.losses = losses = engine.step(closure)
        with trainer.timed.noting("after_step"):
            trainer.hosted.after_step(trainer.step)
    if trainer.job.budget is None:  # its totals would tell of the rows
        trainer.growth.note(trainer.step, losses, engine.executor.oracle.guard.norms_sq)
    if trainer.ema is not None:
        trainer.ema.update()
    seconds = time.perf_counter() - started
    trainer.seconds += seconds
    trainer.stepping += seconds
    trainer.waiting += processes.waited - waited


def _finish(trainer: Trainer, progress: tqdm) -> None:
    trainer.finish()
    job, settings, members = trainer.job, trainer.job.settings, trainer.group.members
    live, size = len(members.nodes), len(members.nodes) + members.absent
    if trainer.records is None:
        return
    kept = trainer.best.metrics if trainer.best else trainer.records.last_row
    if isinstance(job.first, Fair) and settings.steps:
        job.first.warn_if_missed(kept.get("training_gap") or 0)
    if live < size:
        _logger.warning(
            "the run ended with %d of %d nodes, so its final model and metrics are those of the "
            "live nodes alone",
            *(live, size),
        )
    if trainer.step < settings.steps:
        message = f"Stopped early: no better model in {settings.patience} evaluations"
        if job.budget is not None:
            message = f"Stopped at step {trainer.step}: ε is spent, as lost steps count too"
        progress.write(message, sys.stderr)


def _progress_bar(trainer: Trainer) -> tqdm:
    return tqdm(
        desc=trainer.job.title,
        total=trainer.job.settings.steps,
        initial=trainer.step,
        unit="step",
        disable=trainer.processes.rank != 0,
        mininterval=0.1 if sys.stderr.isatty() else 30,  # a log file keeps every redraw
        maxinterval=60,
        dynamic_ncols=True,
    )
