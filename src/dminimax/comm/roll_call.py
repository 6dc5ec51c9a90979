"""Finding out why a wait does not end: who went silent first, or whose calls do not match.

A gloo timeout closes all of a rank's connections, so the neighbours of a frozen process soon
look dead as well. The rendezvous store is a second route: a thread in each process answers there.
"""

import contextlib
import json
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import asdict

import torch.distributed as dist

from dminimax.comm.calls import Calls, Position, mismatch
from dminimax.comm.joining import first_rank_holds_store

EVERYONE = -1
# For a thread to come back from a slow store. One that does so while Python exits aborts it.
PARTING_SECONDS = 30.0
_STALL_SECONDS = 1.0
_HELD_SECONDS = 3.0  # a collective that the others have left ends well within this
_NEEDING_ALL = ("barrier", "all_reduce", "all_gather", "all_gather_into_tensor")


def polling_seconds(procs: int) -> float:
    """Often enough to feel immediate, and at most 500 requests a second at the store."""
    return max(0.1, procs / 500)


class RollCall:
    """`interrupt` must end the main thread's wait."""

    def __init__(
        self,
        store: dist.Store,
        rank: int,
        procs: int,
        answer_seconds: float,
        *,
        calls: Calls,
        describe: Callable[[int], str],
        interrupt: Callable[[], object],
    ) -> None:
        self.waiting_for: int | None = None
        self._calls, self._describe, self._interrupt = calls, describe, interrupt
        self._told: Position | None = None
        self._mismatch: str | None = None
        self._answers: dict[int, tuple[int | None, float]] = {}  # whom each waits for, how long
        self._orderly = False
        self._caller, self._held_since = threading.get_ident(), 0.0
        self._held_in: object = None
        self._store, self._rank, self._procs = store, rank, procs
        self._answer_seconds = answer_seconds
        self.progressed = time.monotonic()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._listen, daemon=True)
        self._thread.start()

    def close(self, *, orderly: bool) -> None:
        self._orderly = orderly
        self._closed.set()
        self._thread.join(PARTING_SECONDS if orderly else 1)

    def verdict(self, cause: str) -> str:
        describe = self._describe
        # On a thread, because the store may be out of reach too.
        calling = threading.Thread(target=self._call, daemon=True)
        calling.start()
        calling.join(self._answer_seconds)
        if self._mismatch is not None:
            return self._mismatch
        answers = dict(self._answers)
        if not answers:
            return self.without_store()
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

    def without_store(self) -> str:
        own, peer = self._describe(self._rank), self.waiting_for
        if first_rank_holds_store() and self._rank > 0:
            return (
                f"{self._describe(0)} went silent, and with it the rendezvous store that it holds: "
                f"it is dead or frozen, or {own} is cut off"
            )
        lost = "the others" if peer in (None, EVERYONE) else self._describe(peer or 0)
        return (
            f"{own} lost contact with {lost}, and with the rendezvous host: "
            "either that host is down or this one is cut off"
        )

    def _listen(self) -> None:
        with contextlib.suppress(RuntimeError):  # the store goes away with its host
            while not self._closed.wait(polling_seconds(self._procs)):
                if time.monotonic() - self.progressed > _STALL_SECONDS:
                    self._compare_calls()
                if self._store.check(["alarm"]):
                    self._call()  # now, since the store may end with the first to give up
                    if self._mismatch is not None:
                        self._interrupt()
                    return
            if self._orderly:
                self._tell_position()

    def _tell_position(self) -> Position:
        calls = self._calls
        position = Position(
            self._rank,
            calls.count,
            list(calls.runs),
            is_held=self._is_held(),
            waits=self.waiting_for is not None,
            ended=self._closed.is_set(),
        )
        if position != self._told:
            self._told = position
            self._store.set(f"position/{self._rank}", json.dumps(asdict(position)))
        return position

    def _is_held(self) -> bool:
        """torch counts no collectives apart from sends, so the calling thread is looked at."""
        frame = sys._current_frames().get(self._caller)
        is_inside = (
            frame is not None
            and frame.f_globals is vars(dist.distributed_c10d)
            and frame.f_code.co_name in _NEEDING_ALL
            and frame.f_locals.get("group") in (None, dist.group.WORLD)
        )
        if not is_inside or frame is not self._held_in:
            self._held_in, self._held_since = frame if is_inside else None, time.monotonic()
        return time.monotonic() - self._held_since > _HELD_SECONDS

    def _compare_calls(self) -> None:
        """With the process that this one waits for. Among the waiting, some such pair differs."""
        peer, ours = self.waiting_for, self._tell_position()
        if peer is not None and self._store.check([f"position/{peer}"]):
            theirs = Position(**json.loads(self._store.get(f"position/{peer}")))
            if cause := mismatch(ours, theirs, self._describe):
                self._store.compare_set("mismatch", "", cause)
                self._store.set("alarm", "")

    def _hear_of_mismatch(self) -> bool:
        if self._store.check(["mismatch"]):
            self._mismatch = self._store.get("mismatch").decode()
        return self._mismatch is not None

    def _call(self) -> None:
        answers, deadline = self._answers, time.monotonic() + self._answer_seconds
        with contextlib.suppress(RuntimeError):
            answer = json.dumps([self.waiting_for, time.monotonic() - self.progressed])
            self._store.compare_set(f"answer/{self._rank}", "", answer)  # the first one stands
            self._compare_calls()
            self._store.set("alarm", "")
            while not self._hear_of_mismatch() and len(answers) < self._procs:
                if time.monotonic() > deadline:
                    return
                for rank in set(range(self._procs)) - set(answers):
                    if self._store.check([f"answer/{rank}"]):
                        peer, idle_seconds = json.loads(self._store.get(f"answer/{rank}"))
                        answers[rank] = (peer, idle_seconds)
                time.sleep(0.05)
