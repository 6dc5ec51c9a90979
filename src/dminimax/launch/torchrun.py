"""`dminimax-torchrun`: torchrun, with a grace period that holds in every release of torch.

Older releases kill the workers 30 seconds after a signal, whatever the variable says.
"""

import os

from torch.distributed import run
from torch.distributed.elastic.multiprocessing.api import PContext

_VARIABLE = "TORCH_ELASTIC_SHUTDOWN_TIMEOUT"


def main() -> None:
    if not (seconds := os.environ.get(_VARIABLE, "30")).isdecimal():
        raise SystemExit(f"dminimax: error: {_VARIABLE} must be whole seconds, not {seconds!r}")
    PContext.close.__defaults__ = None, int(seconds)  # of the signal, and of the timeout
    run.main()


if __name__ == "__main__":
    main()
