"""Turning SIGTERM, SIGUSR1 and Ctrl-C into an orderly stop."""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from dminimax.errors import DminimaxError
from dminimax.network import Network
from dminimax.network.stopping import StopAgreement

STOP_SIGNALS = frozenset({signal.SIGINT, signal.SIGTERM, signal.SIGUSR1})


class Stopped(DminimaxError):
    """The run was asked to stop, and has saved itself."""

    def __init__(self, signal_number: int, step: int) -> None:
        name = signal.Signals(signal_number).name
        super().__init__(f"stopped by {name} after step {step}, which is saved")
        self.exit_code = 128 + signal_number


@contextmanager
def stop_requests(network: Network, give_up: Callable[[str], object]) -> Iterator[StopAgreement]:
    interrupts = 0

    def count_interrupts(number: int, _: object) -> None:
        nonlocal interrupts
        interrupts += number == signal.SIGINT
        if interrupts > 1:  # the user will not wait
            os._exit(128 + number)

    agreement = StopAgreement(network.processes, give_up)
    earlier_descriptor = signal.set_wakeup_fd(agreement.wakeup_descriptor)
    earlier = {number: signal.signal(number, count_interrupts) for number in STOP_SIGNALS}
    agreement.listen(STOP_SIGNALS)
    try:
        yield agreement
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
        signal.set_wakeup_fd(earlier_descriptor)
        agreement.close()
