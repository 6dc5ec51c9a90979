"""What every process of the command sets up first."""

import logging
import sys
import warnings
from pathlib import Path

from dminimax.launch import exits


def prepare_process() -> None:
    # Users' modules are found in the current directory, as they are under `python -m`.
    sys.path.append(str(Path.cwd()))
    logger = logging.getLogger("dminimax")
    logger.handlers, logger.propagate = [_Handler()], False
    warnings.showwarning = _show_once_per_host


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
