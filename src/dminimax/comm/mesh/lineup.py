"""The members and their graph, for as long as both stay the same."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from dminimax.comm.mesh.wiring import NodeIds, Pair


class Progress(NamedTuple):
    """How far a site's state has come when it halts. The first three say which state it is."""

    step: int = 0
    lineage: str = ""  # equal for states that were trained together until now
    mark: str = ""  # of the registry. At one step, the least has missed the least
    work: int = 0  # for each step, the number of sites that took it
    run: str = ""  # drawn at a run's first start, and handed on with the state
    is_exact: bool = False  # loaded as it was with every site there, and no message missed
    is_leaving: bool = False


class Lineup(NamedTuple):
    """Every member derives it from the same records, so none has to lead."""

    round: int
    id: str
    members: NodeIds
    mask_keys: tuple[str, ...]
    register: tuple[str, ...]  # with the keys that all members have come to list
    pairs: tuple[Pair, ...]
    is_improvised: bool  # some link that the graph needs cannot be had
    holders: NodeIds  # of the state that is kept; the others take it from these
    progress: Progress  # of that state. It is exact if all are, and leaving if any is

    @property
    def run(self) -> str:
        return self.progress.run or self.id

    def neighbours(self, node: int) -> list[int]:
        return [sum(each) - node for each in self.pairs if node in each]

    def place_in_forest(self, node: int, roots: Iterable[int]) -> tuple[int | None, list[int]]:
        """A node's parent and children, on the shortest ways from the roots."""
        neighbours = defaultdict(list)
        for first, second in self.pairs:
            neighbours[first].append(second)
            neighbours[second].append(first)
        parents: dict[int, int | None] = dict.fromkeys(roots)
        for parent in (reached := list(parents)):
            for child in neighbours[parent]:
                if child not in parents:
                    parents[child] = parent
                    reached.append(child)
        return parents[node], [child for child, parent in parents.items() if parent == node]


def without(nodes: Iterable[int], others: Iterable[int]) -> NodeIds:
    return tuple(sorted(set(nodes).difference(others)))


def named(nodes: Iterable[int], *, verb: bool = False) -> str:
    first, *others = nodes
    listed = ", ".join(map(str, [first, *others[:9]]))
    listed += f" and {len(others) - 9} more" if len(others) > 9 else ""
    return f"nodes {listed}{' are' * verb}" if others else f"node {listed}{' is' * verb}"
