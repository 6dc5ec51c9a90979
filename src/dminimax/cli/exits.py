"""How a process ends: one message for each host, an exit code, and no worker left behind."""

import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from dminimax.errors import DminimaxError, LostContact

NOTICES_VARIABLE = "DMINIMAX_NOTICES"


class Reported(DminimaxError):
    """A failure whose message is already out."""

    def __init__(self, exit_code: int = 1) -> None:
        self.exit_code = exit_code


def guarded(function: Callable[..., object], *arguments: object) -> int:
    """Call it, and turn what goes wrong into a message and an exit code."""
    try:
        function(*arguments)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except Reported as failure:
        return failure.exit_code
    except LostContact as error:
        give_up(str(error))
    except DminimaxError as error:
        tell(f"error: {error}")
        return 1
    except Exception:  # a bug, in the user's problem or in ours, for which a traceback helps
        if _first_to_tell("last"):
            traceback.print_exc()
        return 1
    return 0


def tell(message: str, occasion: str = "last") -> None:
    """Print it, unless another worker on this host has spoken on this occasion."""
    if _first_to_tell(occasion):
        print(f"dminimax: {message}", file=sys.stderr, flush=True)


def give_up(message: str) -> NoReturn:
    """Leave at once: an orderly exit would wait on the broken process group."""
    tell(f"error: {message}")
    sys.stdout.flush()
    os._exit(1)


def follow_torchrun() -> None:
    if "TORCHELASTIC_RUN_ID" in os.environ:
        follow_launcher(os.getppid())


def follow_launcher(launcher: int) -> None:
    """End with the launcher, which cannot stop its workers when it is killed outright."""

    def watch() -> None:
        while os.getppid() == launcher:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _first_to_tell(occasion: str) -> bool:
    if NOTICES_VARIABLE in os.environ:
        folder = Path(os.environ[NOTICES_VARIABLE])
    elif error_file := os.environ.get("TORCHELASTIC_ERROR_FILE"):  # <attempt>/<rank>/error.json
        folder = Path(error_file).parent.parent
    else:
        return True
    try:
        (folder / f"dminimax-told-{occasion}").touch(exist_ok=False)
    except OSError as error:
        return not isinstance(error, FileExistsError)
    return True
