"""`procs=N` without torchrun: workers on this host that meet in a file and use loopback only."""

import multiprocessing.connection
import os
import signal
import socket
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import cloudpickle
import torch

from dminimax.comm.joining import STORE_FILE_VARIABLE
from dminimax.comm.preemption import stop_signals
from dminimax.errors import DminimaxError
from dminimax.launch import exits
from dminimax.launch.environment import prepare_process

_GRACE_SECONDS = 5.0  # after one worker fails, for the others to say why and leave


def _other_threads() -> set[str]:
    return {task.name for task in Path("/proc/self/task").glob("*")} - {str(os.getpid())}


_THREADS_OF_IMPORTS = _other_threads()


def run_workers(work: Callable[[], object], procs: int) -> None:
    """Call `work` in `procs` new processes. Raises if any of them fails."""
    received: list[int] = []
    workers: list[Any] = []

    def forward(number: int, _: object) -> None:
        received.append(number)
        for worker in workers:
            if worker.is_alive():  # Ctrl-C reaches them by itself, and a second one means "now"
                os.kill(worker.pid, signal.SIGTERM if number == signal.SIGINT else number)

    with tempfile.TemporaryDirectory(prefix="dminimax-") as meeting:
        # Workers inherit the deafness to Ctrl-C, so none is interrupted while it sets up.
        earlier = {number: signal.getsignal(number) for number in stop_signals()}
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            method = _start_method()
            # A notebook's classes have no module from which a spawned worker could import them.
            sent = work if method == "fork" else cloudpickle.dumps(work)
            arguments = (procs, Path(meeting), os.getpid(), sent)
            context: Any = torch.multiprocessing.start_processes(
                _work, arguments, procs, join=False, start_method=method
            )
            workers += context.processes
            for number in earlier:
                signal.signal(number, forward)
            failed = _wait(workers)
        finally:
            for worker in workers:
                worker.kill()
                worker.join()
            for number, handler in earlier.items():
                signal.signal(number, handler)
        told = exits.has_told(Path(meeting))
    if failed is not None:
        _raise_failure(failed, workers[failed].exitcode, received, told)
    if received:  # too late for these workers, but a sweep must not go on
        raise SystemExit(128 + min(received))


def _start_method() -> str:
    """A fork spares each worker the seconds of importing torch.

    It is unsafe once OpenMP has started its threads here, as in a sweep over `procs`. A GPU is lost
    to a fork as soon as anybody has asked whether there is one.
    """
    is_fresh = _other_threads() <= _THREADS_OF_IMPORTS and not torch.cuda.device_count()
    return "fork" if sys.platform == "linux" and is_fresh else "spawn"


def _wait(workers: Sequence[Any]) -> int | None:
    """The rank that failed first, if one did."""
    failed, deadline = None, float("inf")
    running = dict(enumerate(workers))
    while running and time.monotonic() < deadline:
        multiprocessing.connection.wait([worker.sentinel for worker in running.values()], 0.5)
        for rank, worker in list(running.items()):
            if worker.exitcode is not None:
                del running[rank]
                if worker.exitcode and failed is None:
                    failed = rank
                if worker.exitcode < 0 or worker.exitcode == exits.FAILED:  # not an orderly stop
                    deadline = min(deadline, time.monotonic() + _GRACE_SECONDS)
    return failed


def _raise_failure(rank: int, code: int, received: list[int], told: bool) -> None:
    if code > 128 or (received and -code in stop_signals()):
        raise SystemExit(128 + min(received) if received else code)
    if told:
        raise exits.Reported(code if code > 0 else exits.FAILED)
    ending = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with {code}"
    raise DminimaxError(f"the worker of rank {rank} {ending}")


def _work(rank: int, procs: int, meeting: Path, launcher: int, work: Any) -> None:
    exits.follow_launcher(launcher)
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    os.environ.update(
        {
            "RANK": str(rank),
            "LOCAL_RANK": str(rank),
            "WORLD_SIZE": str(procs),
            "LOCAL_WORLD_SIZE": str(procs),
            "GLOO_SOCKET_IFNAME": loopback,
            "NCCL_SOCKET_IFNAME": loopback,
            STORE_FILE_VARIABLE: str(meeting / "store"),
            exits.NOTICES_VARIABLE: str(meeting),
        }
    )
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(1, torch.get_num_threads() // procs))
    multiprocessing.set_start_method(None, force=True)  # DataLoader's start as they usually do
    prepare_process()
    with exits.reported():
        work = cloudpickle.loads(work) if isinstance(work, bytes) else work
        work()
