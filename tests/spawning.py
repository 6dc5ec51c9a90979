"""Real gloo workers on loopback, which meet in a file.

They are forked from a server that has imported torch, so only the first spawn waits for that.
"""

import gc
import importlib.util
import inspect
import multiprocessing
import multiprocessing.connection
import os
import socket
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from dminimax.comm.joining import STORE_FILE_VARIABLE

_DEADLINE_SECONDS = 300

# A process has one fork server, so this list serves the tests of the command too.
FORKSERVER = multiprocessing.get_context("forkserver")
FORKSERVER.set_forkserver_preload(
    [
        *(
            "pytest",
            "dminimax.cli.commands.train",
            "dminimax.launch.placing",
            "dminimax.problems",
        ),
        *("hydra._internal.core_plugins.basic_sweeper", "numpy.random", "torch._dynamo"),
    ]
)


def spawn(procs: int, work: Callable[..., Any], *arguments: Any, barrier: bool = True) -> list[Any]:
    """What the top-level function `work` returns on each rank: tensors and plain containers."""
    # By file, since pytest imports test modules under names that a worker cannot find.
    call = (inspect.getfile(work), work.__name__, arguments, barrier)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        workers = [
            FORKSERVER.Process(
                target=_work, args=(_environment(rank, procs, folder), folder, *call)
            )
            for rank in range(procs)
        ]
        for worker in workers:
            worker.start()
        _wait(workers, folder)
        return [torch.load(folder / f"{rank}.pt", weights_only=True) for rank in range(procs)]


def _environment(rank: int, procs: int, folder: Path) -> dict[str, str]:
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    return os.environ | {
        "RANK": str(rank),
        "LOCAL_RANK": str(rank),
        "WORLD_SIZE": str(procs),
        "GLOO_SOCKET_IFNAME": loopback,
        "NCCL_SOCKET_IFNAME": loopback,
        STORE_FILE_VARIABLE: str(folder / "store"),
    }


def _wait(workers: list[Any], folder: Path) -> None:
    deadline = time.monotonic() + _DEADLINE_SECONDS
    running = {worker.sentinel: rank for rank, worker in enumerate(workers)}
    try:
        while running:
            ended = multiprocessing.connection.wait(running, deadline - time.monotonic())
            assert ended, f"ranks {sorted(running.values())} hang"
            for rank in map(running.pop, ended):
                workers[rank].join()
                if code := workers[rank].exitcode:
                    errors = "\n".join(path.read_text() for path in folder.glob("*.error"))
                    raise AssertionError(f"rank {rank} exited with {code}\n{errors}")
    finally:
        for worker in workers:
            worker.kill()
            worker.join()


def _work(
    environment: dict[str, str], folder: Path, file: str, name: str, arguments: Any, barrier: bool
) -> None:
    gc.freeze()  # the server's objects, which no collection need visit
    os.environ.clear()
    os.environ.update(environment)
    rank = os.environ["RANK"]
    try:
        torch.save(getattr(_load(file), name)(*arguments), folder / f"{rank}.pt")
    except BaseException:
        (folder / f"{rank}.error").write_text(traceback.format_exc())
        sys.exit(1)
    if barrier and dist.is_initialized():
        dist.barrier()  # nobody leaves while a neighbour still listens


def _load(file: str) -> Any:
    spec = importlib.util.spec_from_file_location("spawned", file)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
