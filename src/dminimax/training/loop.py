"""The training loop."""

import contextlib
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from dminimax.network import Network
from dminimax.network.processes import SETUP_SECONDS
from dminimax.training import snapshots
from dminimax.training.checkpoints import Checkpoints
from dminimax.training.claim import refuse_existing_run
from dminimax.training.evaluation import Evaluator
from dminimax.training.hosting import make_host
from dminimax.training.job import Job
from dminimax.training.preemption import StopRequests
from dminimax.training.records import Records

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
        self.together = self.network.processes.together
        self.host = make_host(job)
        cleanup.callback(self.host.close)
        self.optimizer = self.host.make_optimizer(self.network)
        self.evaluator = Evaluator(self.host, self.network)
        self.checkpoints = Checkpoints(job.out, self.network, job.settings.keep_checkpoints)
        self.step, self.seconds = 0, 0.0
        self.saved_step: int | None = None
        self.evaluated_step: int | None = None
        self.records: Records | None = None
        with self.network.processes.allowing(SETUP_SECONDS):
            self.open_folder(cleanup)
        self.progress = cleanup.enter_context(self.make_progress_bar())

    def open_folder(self, cleanup: contextlib.ExitStack) -> None:
        """Whatever may refuse the run comes before the first change to its folder."""
        with self.together():
            if not self.job.resume:
                refuse_existing_run(self.job.out)
        with self.together():
            if self.network.rank == 0:
                self.records = Records(self.job)
                cleanup.callback(self.records.close)
        self.evaluator.prepare()
        if self.job.resume:
            self.restore()
        with self.together():
            if self.records is not None:
                self.records.begin(self.saved_step)
        self.checkpoints.discard_after(self.step)
        if self.saved_step is not None:
            self.save_model()  # a kill may have come between the checkpoint and the model
            if self.network.rank == 0:
                print(f"Resuming {self.job.out} after step {self.step}", file=sys.stderr)

    def train(self, give_up: Callable[[str], object]) -> dict[str, Any]:
        def give_up_below_bar(reason: str) -> None:
            self.progress.close()
            give_up(reason)

        settings = self.settings
        with StopRequests(self.network.processes, give_up_below_bar) as stop:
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
        return self.network.processes.gather(self.records and self.records.last_row)[0]

    def take_step(self) -> list[Tensor] | Tensor:
        started = time.perf_counter()
        with self.network.processes.apart():
            losses = self.optimizer.step(self.closure)
        self.step += 1
        self.seconds += time.perf_counter() - started
        self.progress.update()
        return losses

    def finish(self) -> None:
        if self.evaluated_step != self.step:  # resumed, with `steps` lowered to where it was
            with self.together():
                if self.records is not None:
                    self.records.rewind(self.step - 1)
            self.log(None, evaluate=True)
        self.save()
        with self.together():
            if self.records is not None:
                self.records.finish()

    def closure(self) -> list[Tensor] | Tensor:
        request = self.optimizer.request
        self.optimizer.zero_grad()
        return self.host.backward(request.players, request.same_sample)

    def is_due(self, every: int) -> bool:
        return every > 0 and self.step % every == 0

    def log(self, losses: list[Tensor] | Tensor | None, *, evaluate: bool) -> None:
        self.count_queued_work()
        metrics = self.optimizer.metrics(per_node=True)
        per_node = metrics.pop("per_node")
        row = {"step": self.step, "seconds": self.seconds, **metrics}
        if self.step == 0:  # nothing has been accumulated yet
            row = {k: v for k, v in row.items() if not k.startswith(("stepsize", "zeta"))}
            per_node = {}
        if losses is not None:
            table = self.network.table(torch.hstack(losses) if isinstance(losses, list) else losses)
            row["loss"], per_node["loss"] = table.mean().item(), table.flatten().tolist()
        # Without data the gradient is exact and cheap, so every row has it.
        if evaluate or self.job.shards is None:
            row |= {k: v for k, v in self.measure(evaluate).items() if k not in row}
            self.progress.set_postfix({k: row[k] for k in _SHOWN if k in row}, refresh=False)
        if evaluate:
            self.evaluated_step = self.step
        with self.together():
            if self.records is not None:
                self.records.log(row, per_node)

    def measure(self, evaluate: bool) -> dict[str, float]:
        with self.network.processes.apart(), self.optimizer.averaged():
            metrics = self.evaluator.position() | self.evaluator.stationarity()
            if evaluate:
                metrics |= self.evaluator.test()
                if self.records is not None and (images := self.evaluator.samples()) is not None:
                    self.records.save_samples(self.step, images)
        return metrics

    def save(self) -> None:
        if self.saved_step != self.step:
            self.count_queued_work()
            self.optimizer.metrics()  # a diverged state must not displace a good one
            with self.together():
                if self.records is not None:
                    self.records.sync()
            state = snapshots.capture(self.host, self.optimizer)
            state.update(seconds=self.seconds, evaluated_step=self.evaluated_step)
            self.checkpoints.save(self.step, state)
            self.saved_step = self.step
            self.save_model()

    def save_model(self) -> None:
        with self.optimizer.averaged(), self.together():
            if self.records is not None:
                self.records.save_model(snapshots.plain_players(self.host.first))

    def restore(self) -> None:
        parts = self.checkpoints.load_newest()
        if parts is not None:
            with self.together():
                snapshots.restore(parts, self.host, self.optimizer)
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
