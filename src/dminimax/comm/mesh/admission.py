"""Who may link with whom, and which side of a disagreement gives way."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from dminimax.comm.mesh.addresses import MOST_SITES
from dminimax.comm.mesh.identity import VARIABLE
from dminimax.errors import first_difference

Facts = dict[str, dict[str, Any]]
FOUNDERS = "the number of peers"


class Greeting(NamedTuple):
    node: int
    instance: str
    facts: Facts
    has_begun: bool
    # The caller's id is another live process's, it should try again later, or it is no member.
    declines: Literal["twin", "busy", "expelled"] | None = None
    register: tuple[str, ...] = ()


def are_compatible(one: tuple[str, ...], other: tuple[str, ...]) -> bool:
    """Of two registers, one may have grown beyond the other."""
    return all(map(str.__eq__, one, other)) and bool(one) == bool(other)


class _Refusal(NamedTuple):
    cause: str
    since: float
    latest: float
    is_final: bool  # the other site is training


class Admission:
    """`facts` grow by topic as a site sets up. Two sites compare the topics that both have."""

    def __init__(self, address_of: Callable[[int], object], node: int, patience: float) -> None:
        self.facts: Facts = {}
        self.refusals: dict[int, _Refusal] = {}  # the last of each node that is kept out
        self.register: tuple[str, ...] = ()
        self._address_of, self._node, self._patience = address_of, node, patience

    def admits(self, node: int, theirs: Greeting | None, now: float) -> bool:
        """`theirs` is None where something listens at the node's address, but does not greet."""
        earlier, cause = self.refusals.pop(node, None), self._objection(node, theirs)
        if cause is not None and 0 <= node < MOST_SITES:
            is_final = theirs is not None and theirs.has_begun and theirs.declines != "twin"
            since = earlier.since if earlier and earlier.latest > now - self._patience else now
            self.refusals[node] = _Refusal(cause, since, now, is_final)
        return cause is None

    def verdict(self, group: int, now: float) -> str | None:
        """Why a site that has not begun, in a group of so many, must give way: to one that has, or
        to as many others, once it is clear that they are not just coming or going."""
        lasting = self.lasting(now)
        final = [each for each in lasting if each.is_final and group == 1]
        return (final or lasting)[0].cause if final or len(lasting) >= group else None

    def standing(self, now: float) -> list[_Refusal]:
        return [each for each in self.refusals.values() if each.latest > now - self._patience]

    def lasting(self, now: float) -> list[_Refusal]:
        return [r for r in self.standing(now) if r.is_final or r.latest > r.since + self._patience]

    def _objection(self, node: int, theirs: Greeting | None) -> str | None:
        address = self._address_of(node)
        who = f"node {node}{f' at {address}' * bool(address)}"
        if theirs is None and self.register:
            return (
                f"{who} has another key than its line, does not list ours, or is of another release"
            )
        if theirs is None:
            return f"{who} has another {VARIABLE}, or is no site of this release of dminimax"
        for topic, own in self.facts.items():
            if topic in theirs.facts and (difference := first_difference(own, theirs.facts[topic])):
                key, ours, its = difference
                is_early = self.register and key == FOUNDERS and int(str(its)) < len(self.register)
                advice = ". If this site is added to a run, start it once the others are running"
                cause = f"{who} differs in {key}: it has {its}, and this site has {ours}"
                return cause + advice * bool(is_early)
        if theirs.declines == "twin":
            return f"node {self._node} is already live, says {who}"
        if not are_compatible(self.register, theirs.register):
            return (
                f"{who} numbers the keys in another way; at a first start, list them in one order"
            )
        if theirs.node != node or not (address or self.register):
            return f"{who} calls itself node {theirs.node}; the lists of peers differ"
        return None
