"""The collectives of start-up and of the end."""

import os
import subprocess
import sys
import threading

import torch
from spawning import spawn
from torch.multiprocessing.reductions import StorageWeakRef

from dminimax.comm.joining import STORE_FILE_VARIABLE
from dminimax.comm.processes import Processes

LOCKING = """import fcntl, sys, time
fcntl.flock(store := open(sys.argv[1]), fcntl.LOCK_EX)
print(flush=True)
time.sleep(1.5)"""


def value_of(rank, length):
    return {"rank": rank, "text": "é" * (length * rank)}


def gather_all_lengths(lengths):
    with Processes(30) as processes:
        return [processes.gather(value_of(processes.rank, length)) for length in lengths]


def test_values_of_any_size_are_gathered():
    lengths = [0, 1, *range(600, 1600, 8), 10**6]  # around the size that goes in one message
    expected = [[value_of(rank, length) for rank in range(3)] for length in lengths]
    assert spawn(3, gather_all_lengths, lengths) == [expected] * 3


def sum_and_whether_its_memory_is_freed():
    with Processes(30) as processes:
        total = processes.all_reduce(torch.ones(1000))
        memory, value = StorageWeakRef(total.untyped_storage()), total.sum().item()
        del total
        return value, memory.expired()


def test_a_collective_keeps_no_copy_of_its_tensor():
    assert spawn(2, sum_and_whether_its_memory_is_freed) == [(2000, True)] * 2


def threads_left_by_a_slow_store():
    before, processes = threading.active_count(), Processes(30)
    command = [sys.executable, "-c", LOCKING, os.environ[STORE_FILE_VARIABLE]]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        processes.close()
        return threading.active_count() - before


def test_no_thread_outlives_a_run_in_a_call_to_the_store():
    """It would abort the process if it came back while Python exits."""
    assert spawn(2, threads_left_by_a_slow_store) == [0, 0]
