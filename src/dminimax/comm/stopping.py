"""Agreeing on the step to stop at, with no collective in the steps."""

import os
import threading
import time
from collections.abc import Callable

from dminimax.comm.processes import Processes
from dminimax.comm.roll_call import PARTING_SECONDS, polling_seconds

_MOST_ANSWER_SECONDS = 10.0


class StopAgreement:
    """A signal to any process stops all of them after the same step.

    A thread watches the rendezvous store. Once a stop is asked for, each process holds back from
    new steps and publishes the last one it began; all then run up to the largest.
    """

    def __init__(self, processes: Processes, give_up: Callable[[str], object]) -> None:
        """`give_up` gets the reason when there can be no agreement. It must end the process."""
        self._processes, self._give_up = processes, give_up
        self._begun = 0
        self._last: int | None = None
        self._turn = threading.Lock()  # the thread keeps it while it negotiates
        self._closed = threading.Event()
        # Python runs no handler inside a blocked receive, but `signal.set_wakeup_fd` works there.
        self._signals, self.wakeup_descriptor = os.pipe()
        os.set_blocking(self._signals, False)
        os.set_blocking(self.wakeup_descriptor, False)
        self._thread: threading.Thread | None = None

    def listen(self, signals: frozenset[int]) -> None:
        self._thread = threading.Thread(target=self._watch, args=(signals,), daemon=True)
        self._thread.start()

    def may_begin(self, step: int) -> bool:
        with self._turn:
            self._begun = step
            return self._last is None or step <= self._last

    def is_asked(self) -> bool:
        return self._last is not None

    def close(self) -> None:
        self._closed.set()
        if self._thread is not None:
            self._thread.join(1 if self._processes.failed else PARTING_SECONDS)
        os.close(self._signals)
        os.close(self.wakeup_descriptor)

    def _watch(self, signals: frozenset[int]) -> None:
        while not self._closed.wait(polling_seconds(self._processes.count)):
            received = self._received(signals)
            try:
                if self._is_asked_of_any(received):
                    with self._turn:
                        self._last = self._agree()
                    return
            except RuntimeError:
                if received:
                    self._give_up(f"stopped without saving: {self._processes.without_store()}")

    def _received(self, signals: frozenset[int]) -> bool:
        try:
            return not signals.isdisjoint(os.read(self._signals, 64))
        except BlockingIOError:
            return False

    def _is_asked_of_any(self, received: bool) -> bool:
        if self._processes.count == 1:
            return received
        if received:
            self._processes.store.set("stop", "")
        return self._processes.store.check(["stop"])

    def _agree(self) -> int:
        processes = self._processes
        if processes.count == 1:
            return self._begun
        keys = [f"begun/{rank}" for rank in range(processes.count)]
        processes.store.set(keys[processes.rank], str(self._begun))
        deadline = time.monotonic() + min(processes.timeout, _MOST_ANSWER_SECONDS)
        for rank, key in enumerate(keys):
            while not processes.store.check([key]) and not self._closed.wait(0.02):
                if time.monotonic() > deadline:
                    self._give_up(f"stopped without saving: {processes.describe(rank)} went silent")
        if self._closed.is_set():
            return self._begun
        return max(int(processes.store.get(key)) for key in keys)
