"""Finding out who went silent first.

A gloo timeout closes all of a rank's connections, so the neighbours of a frozen process soon
look dead as well. The rendezvous store is a second route: a thread in each process answers there.
"""

import contextlib
import json
import threading
import time
from collections.abc import Callable

import torch.distributed as dist

EVERYONE = -1


def polling_seconds(procs: int) -> float:
    """Often enough to feel immediate, and at most 500 requests a second at the store."""
    return max(0.1, procs / 500)


class RollCall:
    def __init__(self, store: dist.Store, rank: int, procs: int, answer_seconds: float) -> None:
        self.waiting_for: int | None = None
        self._store, self._rank, self._procs = store, rank, procs
        self._answer_seconds = answer_seconds
        self._last_progress = time.monotonic()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._listen, daemon=True)
        self._thread.start()

    def progressed(self) -> None:
        self.waiting_for, self._last_progress = None, time.monotonic()

    def close(self) -> None:
        self._closed.set()
        self._thread.join(1)

    def verdict(self, describe: Callable[[int], str], cause: str) -> str:
        answers: dict[int, tuple[int | None, float]] = {}
        # On a thread, because the store may be out of reach too.
        calling = threading.Thread(target=self._call, args=(answers,), daemon=True)
        calling.start()
        calling.join(self._answer_seconds)
        answers = dict(answers)
        if not answers:
            peer = self.waiting_for
            lost = "the others" if peer in (None, EVERYONE) else describe(peer or 0)
            return (
                f"{describe(self._rank)} lost contact with {lost}, and with the rendezvous host: "
                "either that host is down or this one is cut off"
            )
        if silent := [rank for rank in range(self._procs) if rank not in answers]:
            others = f", as did {len(silent) - 1} more" if len(silent) > 1 else ""
            return f"{describe(silent[0])} went silent{others}: it is dead, frozen or cut off"
        if busy := [rank for rank, (peer, _) in answers.items() if peer is None]:
            stuck = max(busy, key=lambda rank: answers[rank][1])
            return (
                f"{describe(stuck)} went silent: it is alive, but has not sent for "
                f"{answers[stuck][1]:.0f} s. If it is only slow, raise timeout"
            )
        first = max(answers, key=lambda rank: (answers[rank][0] != EVERYONE, answers[rank][1]))
        peer = answers[first][0]
        if peer is None or peer == EVERYONE:
            return f"all processes are alive, but a link between them is down: {cause}"
        return f"{describe(peer)} went silent towards {describe(first)}: their link is down"

    def _listen(self) -> None:
        with contextlib.suppress(RuntimeError):  # the store goes away with its host
            while not self._closed.wait(polling_seconds(self._procs)):
                if self._store.check(["alarm"]):
                    self._answer()
                    return

    def _answer(self) -> None:
        answer = json.dumps([self.waiting_for, time.monotonic() - self._last_progress])
        self._store.compare_set(f"answer/{self._rank}", "", answer)  # the first one stands

    def _call(self, answers: dict[int, tuple[int | None, float]]) -> None:
        deadline = time.monotonic() + self._answer_seconds
        with contextlib.suppress(RuntimeError):
            self._answer()
            self._store.set("alarm", "")
            while len(answers) < self._procs and time.monotonic() < deadline:
                for rank in set(range(self._procs)) - set(answers):
                    if self._store.check([f"answer/{rank}"]):
                        peer, idle_seconds = json.loads(self._store.get(f"answer/{rank}"))
                        answers[rank] = (peer, idle_seconds)
                time.sleep(0.05)
