"""How a process ends: one message for each host, an exit code, and no worker left behind."""

import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

from dminimax.errors import DminimaxError, FailedElsewhere, LostContact

NOTICES_VARIABLE = "DMINIMAX_NOTICES"
FAILED = DminimaxError.exit_code
_DEFERENCE_SECONDS = 1.0
_SIGUSR2_SECONDS = 3.0  # when Slurm preempts, it may come just after SIGTERM


class Reported(SystemExit):
    """A failure whose message is already out."""


@contextmanager
def reported(occasion: str = "last") -> Iterator[None]:
    """Print what goes wrong inside, and raise `Reported` in its place."""
    try:
        yield
    except KeyboardInterrupt:
        raise SystemExit(128 + signal.SIGINT) from None
    except LostContact as error:
        give_up(str(error))
    except DminimaxError as error:
        if isinstance(error, FailedElsewhere):  # the one that knows why may be on this host
            time.sleep(2 * _DEFERENCE_SECONDS)
        tell(f"error: {error}", occasion)
        raise Reported(error.exit_code) from None
    except Exception as error:  # a bug, in the user's problem or in ours: a traceback helps
        if is_among_ranks():  # the others may be anywhere, so no later job can run
            give_up(f"{error!r}\n{traceback.format_exc().rstrip()}")
        traceback.print_exc()
        raise Reported(FAILED) from None


@contextmanager
def passing_on_preemption() -> Iterator[None]:
    """A run takes SIGUSR2 for itself until it is saved. submitit's handler then requeues it."""
    try:
        yield
    except SystemExit as stop:
        if callable(signal.getsignal(signal.SIGUSR2)):
            if stop.code == 128 + signal.SIGUSR2:
                signal.raise_signal(signal.SIGUSR2)
            elif stop.code == 128 + signal.SIGTERM:
                time.sleep(_SIGUSR2_SECONDS)
        raise


def tell(message: str, occasion: str = "last") -> None:
    """Print it, unless another worker on this host has spoken on this occasion."""
    follower = int(os.environ.get("LOCAL_RANK", 0)) > 0
    if follower and (notice := _notice(occasion)):
        # The first worker has the progress bar to close, and so the first word.
        deadline = time.monotonic() + _DEFERENCE_SECONDS
        while not notice.exists() and time.monotonic() < deadline:
            time.sleep(0.02)
    if is_first_to_tell(occasion):
        try:
            sys.stderr.write("\n" * follower + f"dminimax: {message}\n")
            sys.stderr.flush()
        except OSError:  # the terminal is closed, and Python's last flush would spoil the exit code
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


def give_up(message: str) -> NoReturn:
    """Leave at once: an orderly exit would wait on the broken process group."""
    tell(f"error: {message}")
    sys.stdout.flush()
    os._exit(FAILED)


def is_first_to_tell(occasion: str) -> bool:
    try:
        if notice := _notice(occasion):
            notice.touch(exist_ok=False)
    except OSError as error:
        return not isinstance(error, FileExistsError)
    return True


def has_told(folder: Path) -> bool:
    """Whether one of the workers that share this folder has said its last word."""
    return (folder / "dminimax-told-last").exists()


def is_among_ranks() -> bool:
    return int(os.environ.get("WORLD_SIZE", 1)) > 1


def is_first_rank() -> bool:
    return int(os.environ.get("RANK", 0)) == 0


def is_under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def follow_launcher(launcher: int) -> None:
    """End with the launcher, which cannot stop its workers when it is killed outright."""

    def watch() -> None:
        while os.getppid() == launcher:
            time.sleep(0.2)
        os._exit(FAILED)

    threading.Thread(target=watch, daemon=True).start()


def _notice(occasion: str) -> Path | None:
    """A file that this host's workers all know of."""
    if NOTICES_VARIABLE in os.environ:
        folder = Path(os.environ[NOTICES_VARIABLE])
    elif error_file := os.environ.get("TORCHELASTIC_ERROR_FILE"):  # <attempt>/<rank>/error.json
        folder = Path(error_file).parent.parent
    else:
        return None
    return folder / f"dminimax-told-{occasion}"
