"""Turning a scheduler's signal, a closed terminal and Ctrl-C into an orderly stop."""

import os
import signal
import threading
import time
from collections.abc import Callable
from typing import Any

import torch.distributed as dist

from dminimax.comm.processes import Processes
from dminimax.comm.roll_call import PARTING_SECONDS, polling_seconds
from dminimax.errors import DminimaxError

_MOST_ANSWER_SECONDS = 10.0


def stop_signals() -> frozenset[signal.Signals]:
    """Under nohup, a closed terminal is no reason to stop."""
    is_detached = signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
    always = {signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2}
    return frozenset(always if is_detached else {*always, signal.SIGHUP})


class Stopped(DminimaxError):
    """The run was asked to stop, and has saved itself."""

    def __init__(self, signal_number: int, step: int) -> None:
        name = signal.Signals(signal_number).name
        super().__init__(f"stopped by {name} after step {step}, which is saved")
        self.exit_code = 128 + signal_number


class StopRequests:
    """Inside, a signal to any process makes `may_begin` refuse the same step on all of them.

    The steps have no collective for that. A thread watches the rendezvous store, and once a stop
    is asked for, each process holds back from new steps and publishes the last one it began. All
    then run up to the largest.

    `give_up` gets the reason when there can be no agreement. It must end the process.
    """

    def __init__(self, processes: Processes, give_up: Callable[[str], object]) -> None:
        self._processes, self._give_up = processes, give_up
        self._store = processes.store if processes.count > 1 else dist.HashStore()
        self._received: list[int] = []
        self._earlier: dict[int, Any] = {}
        self._begun = 0
        self._last: int | None = None
        self._turn = threading.Lock()  # the thread keeps it while it negotiates
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> "StopRequests":
        # Python runs no handler inside a blocked receive, but `signal.set_wakeup_fd` works there.
        self._signals, self._wakeup = os.pipe()
        os.set_blocking(self._signals, False)
        os.set_blocking(self._wakeup, False)
        if threading.current_thread() is threading.main_thread():  # no other can set a handler
            self._earlier_wakeup = signal.set_wakeup_fd(self._wakeup)
            self._earlier = {number: signal.signal(number, self._note) for number in stop_signals()}
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._earlier.items():
            signal.signal(number, handler)
        if self._earlier:
            signal.set_wakeup_fd(self._earlier_wakeup)
        self._closed.set()
        self._thread.join(1 if self._processes.failed else PARTING_SECONDS)
        os.close(self._signals)
        os.close(self._wakeup)

    def may_begin(self, step: int) -> bool:
        with self._turn:
            self._begun = step
            return self._last is None or step <= self._last

    def is_asked(self) -> bool:
        return self._last is not None

    def raise_if_asked(self, saved_step: int) -> None:
        """A collective."""
        received = self._processes.gather(self._received)
        if numbers := [number for numbers in received for number in numbers]:
            raise Stopped(min(numbers), saved_step)  # Ctrl-C, before the SIGTERM that it causes

    def _note(self, number: int, _: object) -> None:
        self._received.append(number)
        if self._received.count(signal.SIGINT) > 1:  # the user will not wait
            os._exit(128 + number)

    def _watch(self) -> None:
        while not self._closed.wait(polling_seconds(self._processes.count)):
            try:
                is_signalled = not self._earlier.keys().isdisjoint(os.read(self._signals, 64))
            except BlockingIOError:
                is_signalled = False
            try:
                if is_signalled:
                    self._store.set("stop", "")
                if self._store.check(["stop"]):
                    with self._turn:
                        self._last = self._agree()
                    return
            except RuntimeError:
                if is_signalled:
                    cause = self._processes.roll_call.without_store()
                    self._give_up(f"stopped without saving: {cause}")

    def _agree(self) -> int:
        processes, store = self._processes, self._store
        keys = [f"begun/{rank}" for rank in range(processes.count)]
        store.set(keys[processes.rank], str(self._begun))
        deadline = time.monotonic() + min(processes.timeout, _MOST_ANSWER_SECONDS)
        for rank, key in enumerate(keys):
            while not store.check([key]) and not self._closed.wait(0.02):
                if time.monotonic() > deadline:
                    self._give_up(f"stopped without saving: {processes.describe(rank)} went silent")
        if self._closed.is_set():
            return self._begun
        return max(int(store.get(key)) for key in keys)
