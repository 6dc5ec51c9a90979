"""The calls that every process must make in the same order, and how two records differ."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

_KEPT_RUNS = 16
_RULE = (
    "Every rank must take the same number of steps, and call its optimizers, metrics(), averaged() "
    "and load_state_dict() in the same order"
)


class Calls:
    """A run of like calls, such as steps, is kept as one entry: its first number, and the call."""

    def __init__(self) -> None:
        self.count = 0
        self.current = ""
        self.runs: deque[tuple[int, str]] = deque(maxlen=_KEPT_RUNS)

    def note(self, call: str) -> None:
        if call != self.current:
            self.current = call
            self.runs.append((self.count + 1, call))
        self.count += 1


@dataclass
class Position:
    """Where a process stands, as it tells the others."""

    rank: int
    count: int
    runs: list[tuple[int, str]]
    is_held: bool  # by a collective of the user's own, which needs every rank
    waits: bool
    ended: bool

    def call(self, number: int) -> str | None:
        return next((call for first, call in reversed(self.runs) if first <= number), None)


def mismatch(ours: Position, theirs: Position, describe: Callable[[int], str]) -> str | None:
    """Why we would wait for them for ever, if that is so."""
    us, them, common = describe(ours.rank), describe(theirs.rank), min(ours.count, theirs.count)
    for number in sorted({first for first, _ in (*ours.runs, *theirs.runs) if first <= common}):
        own, other = ours.call(number), theirs.call(number)
        if own and other and own != other:
            earlier = [(call, number - first) for first, call in ours.runs if first < number]
            after = ", after {} × {}".format(*earlier[-1]) if earlier else ""
            return (
                f"the ranks' calls do not match: {us} called {own} where {them} called "
                f"{other}{after}. {_RULE}"
            )
    if theirs.count >= ours.count or theirs.waits:
        return None
    waiting = f"while {us} waits for it in {ours.call(ours.count)}"
    if theirs.ended:
        return f"{them} has ended {waiting}. If it gave no error, the calls do not match. {_RULE}"
    if theirs.is_held:
        return (
            f"the ranks' calls do not match: {them} is in a torch.distributed collective of your "
            f"own, {waiting}. {_RULE}"
        )
    return None
