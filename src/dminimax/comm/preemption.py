"""Turning a scheduler's signal, a closed terminal and Ctrl-C into an orderly stop."""

import os
import signal
import threading
from collections.abc import Callable
from typing import Any

from dminimax.comm.processes import Processes
from dminimax.comm.stopping import StopAgreement
from dminimax.errors import DminimaxError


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
    """Inside, a signal to any process makes `may_begin` refuse the same step on all of them."""

    def __init__(self, processes: Processes, give_up: Callable[[str], object]) -> None:
        self._processes = processes
        self._agreement = StopAgreement(processes, give_up)
        self._received: list[int] = []
        self._earlier: dict[signal.Signals, Any] = {}
        self.may_begin, self.is_asked = self._agreement.may_begin, self._agreement.is_asked

    def __enter__(self) -> "StopRequests":
        if threading.current_thread() is not threading.main_thread():  # it can set no handler
            self._agreement.listen(frozenset())
            return self
        self._earlier_descriptor = signal.set_wakeup_fd(self._agreement.wakeup_descriptor)
        self._earlier = {number: signal.signal(number, self._note) for number in stop_signals()}
        self._agreement.listen(frozenset(self._earlier))
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._earlier.items():
            signal.signal(number, handler)
        if self._earlier:
            signal.set_wakeup_fd(self._earlier_descriptor)
        self._agreement.close()

    def raise_if_asked(self, saved_step: int) -> None:
        """A collective."""
        received = self._processes.gather(self._received)
        if numbers := [number for numbers in received for number in numbers]:
            raise Stopped(min(numbers), saved_step)  # Ctrl-C, before the SIGTERM that it causes

    def _note(self, number: int, _: object) -> None:
        self._received.append(number)
        if self._received.count(signal.SIGINT) > 1:  # the user will not wait
            os._exit(128 + number)
