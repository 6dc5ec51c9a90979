"""What comes before a sweep's first job and after its last, whichever launcher runs them."""

import contextlib
import logging
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf, flag_override

from dminimax.cli.overrides import open_key
from dminimax.config.composition import readable_errors
from dminimax.config.keys import report_options, resume_mode
from dminimax.errors import DminimaxError
from dminimax.launch import exits
from dminimax.launch.environment import of_first_rank

NOT_REPEATABLE = (
    "A search cannot be resumed, since it would draw other values for its jobs, unless its "
    "sampler takes and has a hydra.sweeper.sampler.seed, and it has no storage"
)

_logger = logging.getLogger(__name__)


class JobFailed(DminimaxError):
    """Hydra keeps it while it runs the other jobs, and then raises it again."""


class Sweep(Callback):
    """Hydra builds this from conf/config.yaml, and calls it before it writes anything."""

    begun: ClassVar[list["Sweep"]] = []

    @exits.reported()  # Hydra would turn anything but an exit into a warning, and carry on
    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        with readable_errors():
            self._folder = Path(str(config.hydra.sweep.dir)).absolute()
            self._is_dry = config.dry_run
            self._report = None if config.dry_run else report_options(config.report)
            if (sweeper := config.hydra.sweeper).get("params"):  # as on the command line
                params: Any = OmegaConf.to_container(sweeper.params)
                with flag_override(sweeper, ["readonly", "struct"], False):
                    sweeper.params = {open_key(key): values for key, values in params.items()}
            starts_afresh = resume_mode(config.resume) == "never" and not config.dry_run
            is_repeatable = can_repeat(sweeper)
        if not (is_repeatable or config.dry_run) and self._has_runs():
            raise DminimaxError(f"out: {self._folder} already holds a sweep. {NOT_REPEATABLE}")
        if starts_afresh and self._has_runs():
            raise DminimaxError(
                f"out: {self._folder} already holds a sweep. Choose another folder, or continue "
                "that sweep with resume=auto"
            )
        if self._report is not None and OmegaConf.is_interpolation(config, "out"):
            _logger.warning("out names each job's folder, so no report follows the sweep")
        self._new = [path for path in (self._folder, *self._folder.parents) if not path.exists()]
        self.begun.append(self)

    def end(self) -> None:
        of_first_rank(None)  # all ranks have finished their jobs
        self._remove_if_unused()
        if self._is_dry or not (exits.is_first_rank() and self._has_runs()):
            return
        from dminimax.reporting.closing import sweep_text
        from dminimax.reporting.run_folder import find_runs

        print(sweep_text(find_runs([self._folder])), flush=True)
        if self._report is None:
            print(f"Next:\n  dminimax report {shlex.quote(str(self._folder))}", flush=True)
        else:
            from dminimax.reporting.page import report

            report([self._folder], **self._report)

    def _has_runs(self) -> bool:
        return any(self._folder.glob("*/run.json"))

    def _remove_if_unused(self) -> None:
        """Hydra makes folders even for jobs that are refused, or only rehearsed."""
        for folder in self._folder.glob("[0-9]*"):
            with contextlib.suppress(OSError):
                folder.rmdir()
        with contextlib.suppress(OSError):
            if {path.name for path in self._folder.iterdir()} <= {"multirun.yaml"}:
                (self._folder / "multirun.yaml").unlink(missing_ok=True)
        for folder in self._new:
            with contextlib.suppress(OSError):
                folder.rmdir()


@contextlib.contextmanager
def ending_any_sweep() -> Iterator[None]:
    """Hydra's own `on_multirun_end` is skipped when a job has failed."""
    failure = None
    try:
        yield
    except DminimaxError as error:
        failure = error
    while Sweep.begun:
        Sweep.begun.pop().end()
    # torchrun would answer another rank's failure by ending the first, in mid-report.
    if failure is not None and (exits.is_first_rank() or not isinstance(failure, JobFailed)):
        raise failure


def is_search(sweeper: DictConfig) -> bool:
    return "optuna" in str(sweeper.get("_target_"))


def can_repeat(sweeper: DictConfig) -> bool:
    """Whether the same command gives each job the same values again."""
    if not is_search(sweeper):
        return True
    return sweeper.sampler.get("seed") is not None and sweeper.get("storage") is None


def is_requeued(state: Any) -> bool:
    """Whether submitit has preempted this job and started it again. `state` is Hydra's config."""
    if "submitit" not in str(state.launcher.get("_target_")):
        return False
    import submitit

    job = submitit.JobEnvironment()
    marker = job.paths.folder / f"{job.job_id}_begun"
    has_begun = marker.exists()
    marker.touch()
    return has_begun
