"""Finding the other processes, once in a process's life."""

import atexit
import os
import sys
import time
import uuid
from dataclasses import dataclass, field
from datetime import timedelta
from typing import cast

import torch.distributed as dist

from dminimax.comm.calls import Calls
from dminimax.errors import DminimaxError

STORE_FILE_VARIABLE = "DMINIMAX_STORE_FILE"
_LEAST_START_SECONDS = 60  # imports alone can outlast a short timeout


@dataclass
class World:
    group: dist.ProcessGroup
    store: dist.Store
    nccl: dist.ProcessGroup | None = None
    networks: int = 0  # made so far; each keeps its keys under its own number
    optimizers: int = 0
    calls: Calls = field(default_factory=Calls)
    # If gloo's thread were the last to hold it, that would free tensors while Python exits: abort.
    last_collective: dist.Work | None = None


_worlds: dict[dist.ProcessGroup, World] = {}


def is_one_host() -> bool:
    """Whether one launcher has started all the processes."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1)) == launched()[1]


def launched() -> tuple[int, int]:
    """This process's rank and the number of processes, without contacting any."""
    if dist.is_initialized():
        return dist.get_rank(), dist.get_world_size()
    return int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))


def join(seconds: float) -> World:
    """Our gloo group: the default group if it is ours to make, else one beside the user's."""
    timeout = timedelta(seconds=max(seconds, _LEAST_START_SECONDS))
    try:
        if not dist.is_initialized():
            world = _make_default_group(timeout)
            _worlds[world.group] = world
        default = dist.group.WORLD
        assert default is not None
        if default not in _worlds:
            group = cast(dist.ProcessGroup, dist.new_group(backend="gloo", timeout=timeout))
            _worlds[default] = World(group, dist.distributed_c10d._get_default_store())
    except DminimaxError:
        raise
    except (RuntimeError, ValueError) as error:
        raise DminimaxError(f"could not join the other processes: {error}") from error
    return _worlds[default]


def first_rank_holds_store() -> bool:
    """And not torchrun's agent, or a file."""
    is_the_agents = os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"
    return "MASTER_ADDR" in os.environ and not (is_the_agents or STORE_FILE_VARIABLE in os.environ)


def abort_nccl(world: World) -> None:
    """Destroying the group would wait for transfers that a lost rank will never finish."""
    if world.nccl is not None:
        group, world.nccl = world.nccl, None
        dist.distributed_c10d._abort_process_group(group)


def set_timeout(timeout: timedelta, group: dist.ProcessGroup) -> None:
    c10d = dist.distributed_c10d
    setter = getattr(c10d, "set_timeout", None) or c10d._set_pg_timeout  # private in older torch
    setter(timeout, group)


def _make_default_group(timeout: timedelta) -> World:
    rank, procs = launched()
    store: dist.Store
    if STORE_FILE_VARIABLE in os.environ:
        # A new file after each restart, since a worker that is killed may leave half a record.
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "")
        store = dist.FileStore(os.environ[STORE_FILE_VARIABLE] + attempt, -1)
        store.set_timeout(timeout)
    else:
        store, _, _ = next(dist.rendezvous("env://", timeout=timeout))
    store = dist.PrefixStore(_fresh_prefix(store, rank, procs, timeout), store)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=procs, timeout=timeout)
    atexit.register(_leave)
    assert dist.group.WORLD is not None
    return World(dist.group.WORLD, store)


def _fresh_prefix(store: dist.Store, rank: int, procs: int, timeout: timedelta) -> str:
    """A prefix that only the live ranks know.

    torchrun keeps its store across restarts, with the dead workers' addresses in it. So rank 0
    draws a prefix, and hands it to each rank under a key that the rank has just made up.
    """
    nonce = uuid.uuid4().hex
    if rank > 0:
        store.set(f"dminimax/hello/{rank}", nonce)
        prefix = store.get(f"dminimax/welcome/{nonce}").decode()
        store.set(f"{prefix}/joined/{rank}", "")
        return prefix
    absent = set(range(1, procs))
    deadline = time.monotonic() + timeout.total_seconds()
    while absent := {peer for peer in absent if not store.check([f"{nonce}/joined/{peer}"])}:
        if time.monotonic() > deadline:
            raise DminimaxError(f"rank {min(absent)} did not start within {timeout.seconds} s")
        for peer in absent:
            if store.check([f"dminimax/hello/{peer}"]):
                store.set(f"dminimax/welcome/{store.get(f'dminimax/hello/{peer}').decode()}", nonce)
        time.sleep(0.05)
    return nonce


def _leave() -> None:
    if dist.is_initialized() and hasattr(sys, "last_value"):  # an exception ends the process
        for world in _worlds.values():
            abort_nccl(world)
    _worlds.clear()
    if dist.is_initialized():
        dist.destroy_process_group()
