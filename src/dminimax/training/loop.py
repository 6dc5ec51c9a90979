"""The training loop."""

import contextlib
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from dminimax.cluster.preemption import StopRequests
from dminimax.cluster.processes import SETUP_SECONDS
from dminimax.network import Network
from dminimax.runs.checkpoints import Checkpoints
from dminimax.runs.lock import refuse_existing_run
from dminimax.runs.records import Records
from dminimax.training import snapshots
from dminimax.training.evaluation import Evaluator
from dminimax.training.job import Job
from dminimax.training.nodes import make_nodes

_SHOWN = ("loss", "grad_norm_sq", "test_accuracy", "auc", "classifier_frechet_distance", "fid")


def train(job: Job, give_up: Callable[[str], object]) -> dict[str, Any]:
    """Run the job on this process's nodes, and return the final metrics on every rank.

    `give_up` reports a reason and ends the process, when a stop request finds a rank missing.
    """
    with contextlib.ExitStack() as cleanup:
        return _Run(job, cleanup).train(give_up)


class _Run:
    def __init__(self, job: Job, cleanup: contextlib.ExitStack) -> None:
        self.job, self.settings = job, job.settings
        self.network = Network(job.graph, timeout=job.settings.timeout, **job.gossip)
        cleanup.callback(self.network.close)
        self.processes = self.network.processes
        self.nodes = make_nodes(job)
        cleanup.callback(self.nodes.close)
        self.optimizer = self.nodes.make_optimizer(self.network)
        self.evaluator = Evaluator(self.nodes, self.network)
        self.checkpoints = Checkpoints(job.out, self.network, job.settings.keep_checkpoints)
        self.step, self.seconds = 0, 0.0
        self.saved_step: int | None = None
        self.evaluated_step: int | None = None
        self.records: Records | None = None
        with self.processes.allowing(SETUP_SECONDS):
            self.open_folder(cleanup)
        self.progress = cleanup.enter_context(self.make_progress_bar())

    def open_folder(self, cleanup: contextlib.ExitStack) -> None:
        """Whatever may refuse the run comes before the first change to its folder."""
        with self.processes.sharing_errors():
            if not self.job.resume:
                refuse_existing_run(self.job.out)
        with self.processes.sharing_errors():
            if self.network.rank == 0:
                self.records = Records(self.job.out, self.job.manifest(), self.job.config)
                cleanup.callback(self.records.close)
        self.evaluator.prepare()
        if self.job.resume:
            self.restore()
        with self.processes.sharing_errors():
            if self.records is not None:
                self.records.begin(self.saved_step)
        self.checkpoints.discard_after(self.step)
        if self.saved_step is not None:
            means = self.optimizer._survey().means
            with self.processes.sharing_errors():
                self.save_model(means)  # a kill may have come between the checkpoint and the model
            if self.network.rank == 0:
                print(f"Resuming {self.job.out} after step {self.step}", file=sys.stderr)

    def train(self, give_up: Callable[[str], object]) -> dict[str, Any]:
        def give_up_below_bar(reason: str) -> None:
            self.progress.close()
            give_up(reason)

        settings = self.settings
        with StopRequests(self.processes, give_up_below_bar) as stop:
            if self.saved_step is None:
                self.log(None, evaluate=True)
            while self.step < settings.steps:
                if not stop.may_begin(self.step + 1):
                    self.save()
                    stop.raise_if_asked(self.step)
                losses = self.take_step()
                evaluate = self.step == settings.steps or self.is_due(settings.eval_every)
                if evaluate or self.is_due(settings.log_every):
                    self.log(losses, evaluate=evaluate)
                if self.is_due(settings.checkpoint_every):
                    self.save()
            self.finish()
            stop.raise_if_asked(self.step)  # or a sweep would go on to its next job
        return self.processes.gather(self.records and self.records.last_row)[0]

    def take_step(self) -> list[Tensor] | Tensor:
        started = time.perf_counter()
        with self.processes.aborting_on_error():
            losses = self.optimizer.step(self.closure)
        self.step += 1
        self.seconds += time.perf_counter() - started
        self.progress.update()
        return losses

    def finish(self) -> None:
        if self.evaluated_step != self.step:  # resumed, with `steps` lowered to where it was
            with self.processes.sharing_errors():
                if self.records is not None:
                    self.records.rewind(self.step - 1)
            self.log(None, evaluate=True)
        self.save()
        with self.processes.sharing_errors():
            if self.records is not None:
                self.records.finish()

    def closure(self) -> list[Tensor] | Tensor:
        request = self.optimizer.request
        self.optimizer.zero_grad()
        return self.nodes.backward(request.players, request.same_sample)

    def is_due(self, every: int) -> bool:
        return every > 0 and self.step % every == 0

    def log(self, losses: list[Tensor] | Tensor | None, *, evaluate: bool) -> None:
        """One collective, for the mean. Each node's distance from it is then sent to rank 0."""
        self.count_queued_work()
        survey = self.optimizer._survey()
        columns = (
            [] if losses is None else [torch.hstack(losses) if isinstance(losses, list) else losses]
        )
        table = self.network.table_at_first(torch.column_stack([survey.rows, *columns]))
        # Without data the gradient is exact and cheap, so every row has it.
        is_measured = evaluate or self.job.shards is None
        measured = self.measure(survey.means, evaluate) if is_measured else {}
        if evaluate:
            self.evaluated_step = self.step
        if table is None or self.records is None:
            return
        metrics, per_node = survey.summarize(table[:, : survey.rows.shape[1]])
        row = {"step": self.step, "seconds": self.seconds, **metrics}
        if self.step == 0:  # nothing has been accumulated yet
            row = {k: v for k, v in row.items() if not k.startswith(("stepsize", "zeta"))}
            per_node = {}
        if losses is not None:
            row["loss"], per_node["loss"] = table[:, -1].mean().item(), table[:, -1].tolist()
        row |= {key: value for key, value in measured.items() if key not in row}
        if measured:
            self.progress.set_postfix({k: row[k] for k in _SHOWN if k in row}, refresh=False)
        with self.processes.deferring_errors():
            self.records.log(row, per_node)

    def measure(self, means: dict[str, Tensor], evaluate: bool) -> dict[str, float]:
        with self.processes.aborting_on_error(), self.optimizer._holding(means):
            metrics = self.evaluator.position() | self.evaluator.stationarity()
            if evaluate:
                metrics |= self.evaluator.test()
                if self.records is not None and (images := self.evaluator.samples()) is not None:
                    self.records.save_samples(self.step, images)
        return metrics

    def save(self) -> None:
        """Three collectives: the survey, and two in which all hear that the files are written."""
        if self.saved_step == self.step:
            return
        self.count_queued_work()
        with self.processes.deferring_errors():
            if self.records is not None:
                self.records.sync()
        means = self.optimizer._survey().means  # a diverged state must not displace a good one
        with self.processes.sharing_errors():
            state = snapshots.capture(self.nodes, self.optimizer)
            state.update(seconds=self.seconds, evaluated_step=self.evaluated_step)
            self.checkpoints.write(self.step, state)
        with self.processes.sharing_errors():
            self.checkpoints.mark_complete(self.step)
            self.save_model(means)
        self.checkpoints.discard_old()
        self.saved_step = self.step

    def save_model(self, means: dict[str, Tensor]) -> None:
        if self.records is not None:
            with self.optimizer._holding(means):
                self.records.save_model(snapshots.plain_players(self.nodes.first))

    def restore(self) -> None:
        parts = self.checkpoints.load_newest()
        if parts is not None:
            with self.processes.sharing_errors():
                snapshots.restore(parts, self.nodes, self.optimizer)
            self.step = self.saved_step = parts[0]["step"]
            self.seconds, self.evaluated_step = parts[0]["seconds"], parts[0]["evaluated_step"]

    def count_queued_work(self) -> None:
        if self.job.device.type == "cuda":
            started = time.perf_counter()
            torch.cuda.synchronize(self.job.device)
            self.seconds += time.perf_counter() - started

    def make_progress_bar(self) -> tqdm:
        return tqdm(
            desc=self.job.method.name,
            total=self.settings.steps,
            initial=self.step,
            unit="step",
            disable=self.network.rank != 0,
            mininterval=0.1 if sys.stderr.isatty() else 30,  # a log file keeps every redraw
            maxinterval=60,
            dynamic_ncols=True,
        )
