"""A job under way on this process: its parts, its folder, and how it is saved and resumed."""

import contextlib
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from dminimax.comm.group import Interrupted
from dminimax.comm.process_group import Alone
from dminimax.comm.processes import SETUP_SECONDS
from dminimax.errors import DminimaxError
from dminimax.optim.metrics import Survey, floating_means
from dminimax.problems import AUC, Fair
from dminimax.runs.checkpoints import Checkpoints
from dminimax.runs.lock import check_same_run, refuse_existing_run
from dminimax.runs.model_files import BEST_FILE, LAST_FILE, Players, SavedModel
from dminimax.runs.records import CENSUS_FILE, Records, read_totals
from dminimax.training.batched import host_problems
from dminimax.training.best import Best
from dminimax.training.calibration import calibrate
from dminimax.training.ema import MovingAverage
from dminimax.training.growth import Growth
from dminimax.training.job import Job
from dminimax.training.scoring import Scorer
from dminimax.training.snapshots import Snapshots
from dminimax.training.timed_state import TimedState
from dminimax.training.weights import plain_players


class Trainer:
    """Only rank 0 has `records`, and the metrics and players of `best`.

    Attributes:
        attended: the `position` for which all that was due has been done.
    """

    def __init__(self, job: Job, cleanup: contextlib.ExitStack) -> None:
        self.job, self.group, settings = job, job.network.group, job.settings
        self.processes, hosted = self.group.processes, self.group.hosted
        self._checkpoints = Checkpoints(job.out, hosted, self.processes, settings.keep_checkpoints)
        self.seconds = 0.0
        self.stepping = self.waiting = 0.0  # seconds in this process; the one has the other
        self.losses: Tensor | None = None  # of this step, if this process took it
        self.attended: tuple[int, int] | None = None
        self.evaluated_step: int | None = None
        self.records: Records | None = None
        self.best: Best | None = None
        if settings.best:
            self.best = Best(settings.best, settings.patience, settings.validation is not None)
            if isinstance(job.first, Fair):
                self.best.most_gap = job.first.most_gap
                self.best.is_warm = settings.init_from is not None
        self._beside_best: dict[str, Any] = {}
        self.ema = MovingAverage(settings.ema, job.problems) if settings.ema else None
        is_sketched = bool(job.network.options.rank)
        is_game = any(getattr(each, "y", None) is not None for each in job.problems.values())
        self.growth = Growth(hosted, job.device, is_sketched=is_sketched, is_game=is_game)
        self._saved_step: int | None = None
        self._published: tuple[int, int] | None = None
        self._written_best: object = None
        self._logged_changes = 0
        with self.processes.allowing(SETUP_SECONDS):
            self._make_parts(cleanup)
            self._register()
            self._open_folder(cleanup)

    @property
    def step(self) -> int:
        return self.engine.executor.steps

    @property
    def position(self) -> tuple[int, int]:
        return self.step, self.group.members.changes

    @property
    def is_over(self) -> bool:
        is_stale = self.best is not None and self.best.is_out_of_patience
        is_spent = self.job.budget is not None and self.job.budget.is_spent
        return self.step >= self.job.settings.steps or is_stale or is_spent

    @property
    def is_saved(self) -> bool:
        return self._published == self.position

    def sync(self, is_leaving: Callable[[], bool] = lambda: False) -> bool:
        """Whether the members have regrouped. The step may then be another, later or earlier."""
        before = self.step
        if not self.engine.sync(is_leaving):
            return False
        while (facts := self._meet()) is None:
            self.engine.sync(is_leaving)
        self.losses = self.losses if self.step == before else None
        with self.processes.sharing_errors():
            self.hosted.follow(self.group.members.nodes, facts)
            if self.step < before:  # the newest checkpoint stays until there is another
                self._saved_step = None
            if self.records is not None:
                if self.step < before:
                    self.records.rewind(self.step)
                for row in self.group.history[self._logged_changes :]:
                    self.records.log_members(row)
        self._logged_changes = len(self.group.history)
        return True

    def _meet(self) -> dict[str, Any] | None:
        """The facts of the new members, or None if one of them is gone already."""
        job, group = self.job, self.group
        try:
            self.engine.announce("a count of the members' samples")
            if job.budget is not None:
                job.budget.catch_up(group.gather((job.budget.census, job.budget.steps)))
            if job.shards is None or not (job.follows_members or job.settings.weighting != "equal"):
                return self.hosted.facts
            return job.shards.facts_of(
                group.members.nodes,
                job.settings.weighting,
                lambda own: group.sum(torch.from_numpy(own)).numpy(),
            )
        except Interrupted:
            return None

    def survey(self) -> Survey:
        """One collective, which raises on every rank if the run has diverged."""
        if self.job.device.type == "cuda":  # count the work that is still queued
            started = time.perf_counter()
            torch.cuda.synchronize(self.job.device)
            self.seconds += time.perf_counter() - started
        self.engine.announce("metrics()")
        survey = Survey(self.engine.executor, self.group, self.growth.rows())
        self.growth.check(self.step, survey.extras)
        return survey

    @contextlib.contextmanager
    def holding_model(self, survey: Survey) -> Iterator[None]:
        """Inside, the players are the run's model: the nodes' mean, or its moving average."""
        with self.engine.holding(self._model(survey)):
            yield

    def save(self) -> None:
        """A checkpoint and the run's model, by a survey and two more collectives."""
        if not self.is_saved:
            model = self._model(self.survey())  # a diverged state must not displace a good one
            output = None
            if isinstance(self.hosted.first, AUC):  # holding the model costs a copy
                with self.engine.holding(dict(model)):
                    output = self.calibrate()
            self._write(model, output)
            self._published = self.position

    def calibrate(self) -> tuple[float, float] | None:
        if self.job.budget is not None:  # it would read the rows with no noise
            return None
        if self.step == 0 and self.job.encoding and self.job.encoding.output:  # of init_from
            return self.job.encoding.output
        with self.processes.aborting_on_error():
            return calibrate(self.scorer)

    def keep_beside_best(self) -> None:
        """The rest of the problem's state at this step, which is the site's own."""
        own = self._snapshots.save(self.group.hosted[0])["state"]
        self._beside_best = {"step": self.step, "state": own}

    def save_alone(self) -> None:
        """With no quorum there is no mean, so model.pt stays as it is."""
        rows = self.engine.executor.model.rows()
        if self.step and all(rows[name].isfinite().all() for name in "xy"):
            self._write(None)

    def finish(self) -> None:
        with self.processes.sharing_errors():
            if self.records is not None:
                if self.best is not None and self.best.step is None:
                    warnings.warn(f"best={self.best.wish} was never a number", stacklevel=1)
                self._save_best()
                spent = {"epsilon": self.job.budget.epsilon} if self.job.budget else {}
                self.records.finish(spent | (self.best.summary() if self.best else {}))

    def _model(self, survey: Survey) -> dict[str, Tensor]:
        if self.ema is None:
            return survey.means
        with self.ema.swapped_in(), torch.no_grad():
            return floating_means(self.engine.executor.model.rows(), self.group)

    def _write(self, model: dict[str, Tensor] | None, output: Any = None) -> None:
        with self.processes.sharing_errors():
            if self.records is not None:
                self.records.sync()
                if self._saved_step != self.step:
                    self.records.discard_sites()
            if self.job.budget is not None and self.job.place == 0:
                self.job.budget.write()
            if self.job.place == 0 and self._saved_step != self.step:  # a team holds one state
                rows = self.records.row_count if self.records else 0
                about = {"identity": self.job.identity, "steps": self.job.settings.steps}
                with torch.no_grad():
                    state = self.engine.state.save()
                self._checkpoints.write(self.step, about | {"rows": rows, "state": state})
        with self.processes.sharing_errors():
            self._checkpoints.mark_complete(self.step)
            if self.records is not None and model is not None:
                with self.engine.holding(model):
                    self._save_model(LAST_FILE, {}, output)
                    self._save_best()
        self._checkpoints.discard_others(self.step)
        self._saved_step = self.step

    def _save_best(self) -> None:
        """With a frozen backbone, which its players lack."""
        if not (self.records and (best := self.best) and best.step is not None):
            return
        if self._written_best != (best.step, best.output):
            self._save_model(BEST_FILE, best.players, best.output)
            self._written_best = best.step, best.output

    def _save_model(self, name: str, changes: Players, output: Any) -> None:
        """The players as they are, but for the `changes`."""
        assert self.records is not None
        encoding, published = self.job.encoding, self.job.published
        own = plain_players(self.hosted.first, without={f"x.{key}" for key in published})
        if encoding and output:
            encoding = encoding.updated(output=tuple(output))
        players = {player: own[player] | changes.get(player, {}) for player in "xy"}
        self.records.save_model(SavedModel(name, players, encoding, published).content(), name)

    def _make_parts(self, cleanup: contextlib.ExitStack) -> None:
        job, settings = self.job, self.job.settings
        with self.processes.sharing_errors():
            self.hosted = host_problems(job)
            cleanup.callback(self.hosted.close)
            self.hosted.check_first_batch()
            with torch.no_grad():
                self.engine = self.hosted.make_engine(job.network)
        self.engine.start()
        self.scorer = Scorer(
            self.hosted.first,
            self.hosted.feeds[self.group.hosted[0]],
            job.shards.to_score(job.place, settings.procs_per_node)
            if job.shards
            else {node: {} for node in job.problems},
            job.shards.pooled if job.shards else None,
            Alone(self.group, one_process=True) if job.scores_alone else self.group,
            settings.seed,
            settings.batch_size,
        )

    def _register(self) -> None:
        """All that has state, beside the optimizer's own parts."""
        state, hosted = self.engine.state, self.hosted
        # Samples and randomness are functions of the number of draws, which is their state.
        for owner, name in ((self, "seconds"), (self, "evaluated_step"), (hosted, "draws")):
            state.add(
                name, partial(getattr, owner, name), partial(setattr, owner, name), shared=True
            )
        state.add(
            "members",
            lambda: (hosted.members, hosted.facts),
            lambda saved: hosted.follow(*saved),
            shared=True,
        )
        self._snapshots = Snapshots(self.job.problems, state)
        self.growth.register(state)
        if (ema := self.ema) is not None:
            state.add_by_node("ema", ema.save, ema.load, shared=True)
        if (best := self.best) is not None:
            keep = partial(setattr, self, "_beside_best")
            state.add("beside_best", lambda: self._beside_best, keep, shared=False)
            state.add(
                "best",
                best.save,
                best.load,
                shared=True,
                mark=lambda: (self.evaluated_step, best.mark()),
            )

    def _open_folder(self, cleanup: contextlib.ExitStack) -> None:
        """Whatever may refuse the run comes before the first change to its folder."""
        job = self.job
        with self.processes.sharing_errors():
            if not job.resume:
                refuse_existing_run(job.out)
        with self.processes.sharing_errors():
            if self.processes.rank == 0:
                self.records = Records(job.out, job.manifest(), job.config)
                cleanup.callback(self.records.close)
        with self.processes.sharing_errors():  # among peers, a resume must not need an absent site
            totals = read_totals(job.out) if job.resume and job.name else {}
        self.scorer.prepare(totals)
        self.timed = TimedState(self.hosted.first, self.engine.state)
        had_summary = self.processes.gather((job.out / "summary.json").exists())[0]
        files = self._checkpoints.load_newest() if job.resume else None
        with self.processes.sharing_errors():
            changes = self._restore(files) if files else []
        with self.processes.sharing_errors():
            if self.records is not None:
                self.records.begin(self._saved_step, files[0]["rows"] if files else 0)
                if totals and job.name:
                    self.records.save_model(totals, CENSUS_FILE)
        with self.processes.sharing_errors():
            self._checkpoints.discard_after(self.step)
        self.had_finished = had_summary and self.is_over and self.evaluated_step == self.step
        self.attended = self.position if files and not self.is_over else None
        if files and self.processes.rank == 0:
            print(f"Resuming {job.out} after step {self.step}", *changes, sep="; ", file=sys.stderr)

    def _restore(self, files: Sequence[Mapping[str, Any]]) -> list[str]:
        """From the files that hold the hosted nodes. Returns what has changed since, in words."""
        job, first = self.job, files[0]
        for file in files:
            changes = check_same_run(file["identity"], job.identity, job.out)
        if first["step"] > job.settings.steps:
            raise DminimaxError(
                f"steps is {job.settings.steps}, but {job.out} has already reached {first['step']}"
            )
        if job.settings.lr_schedule != "constant" and first["steps"] != job.settings.steps:
            changes.append(f"the schedule now ends at step {job.settings.steps}")
        nodes = {node: own for file in files for node, own in file["state"]["nodes"].items()}
        try:
            with torch.no_grad():
                self.engine.load(first["state"] | {"nodes": nodes})
        except (DminimaxError, RuntimeError) as error:
            cause = " ".join(str(error).split())
            raise DminimaxError(f"cannot resume {job.out}: {cause}") from error
        self._saved_step = self.step
        return changes
