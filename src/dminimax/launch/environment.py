"""What every process of the command sets up first, and settles with the other ranks."""

import logging
import sys
import warnings
from datetime import datetime
from pathlib import Path
from typing import Any

from dminimax.launch import exits

UNSTEADY_OUT = "resume=auto needs an out that stays the same across restarts, as in out=runs/first"


def prepare_process() -> None:
    # Users' modules are found in the current directory, as they are under `python -m`.
    sys.path.append(str(Path.cwd()))
    logger = logging.getLogger("dminimax")
    logger.handlers, logger.propagate = [_Handler()], False
    warnings.showwarning = _show_once_per_host


def agreed_time() -> str:
    """For the dated folder of a run that names none, or each rank would name one of its own."""
    return of_first_rank(datetime.now().strftime("%Y-%m-%d/%H-%M-%S-%f")[:-3])


def of_first_rank(value: Any) -> Any:
    """A collective, for which a lone process imports no torch."""
    if not exits.is_among_ranks():
        return value
    from dminimax.comm.processes import SETUP_SECONDS, Processes

    with Processes(SETUP_SECONDS) as processes:
        return processes.gather(value)[0]


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _warn(record.getMessage())


def _show_once_per_host(
    message: object, category: object, filename: str, lineno: int, *_: object, **__: object
) -> None:
    if exits.is_first_to_tell(f"warning-{Path(filename).stem}-{lineno}"):
        _warn(message)


def _warn(message: object) -> None:
    from tqdm import tqdm

    tqdm.write(f"dminimax: warning: {message}", sys.stderr)  # above the progress bar
