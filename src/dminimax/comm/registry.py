"""The one list of all that has state. Saving, resuming and serving a joiner each walk it."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

State = dict[str, Any]
"""Tensors and plain containers by name. Under "nodes" is what each node has for itself."""


class Part(NamedTuple):
    """Some entries of a state. `load` and `check` are given all of it, and pick their own.

    Args:
        is_shared: a joiner is given it. Otherwise it is the site's own, and never travels.
        check: raises if `load` would fail. All parts are checked before any is loaded.
        mark: tells apart two members' values at one step, where they must be equal.
        is_saved: false for what only a joiner needs, since another part saves it.
    """

    save: Callable[[], State]
    load: Callable[[Mapping[str, Any]], object]
    is_shared: bool
    check: Callable[[Mapping[str, Any]], object] = lambda _: None
    mark: Callable[[], object] = lambda: None
    is_saved: bool = True


class Registry:
    def __init__(self, hosted: range) -> None:
        self.hosted = hosted
        self.parts: list[Part] = []

    def add(
        self,
        name: str,
        save: Callable[[], Any],
        load: Callable[[Any], object],
        *,
        shared: bool,
        mark: Callable[[], object] = lambda: None,
    ) -> None:
        """One value. A state that lacks it leaves it as it is."""

        def load_from(state: Mapping[str, Any]) -> None:
            if name in state:
                load(state[name])

        self.parts.append(Part(lambda: {name: save()}, load_from, shared, mark=mark))

    def add_by_node(
        self,
        name: str,
        save: Callable[[int], Any],
        load: Callable[[int, Any], object],
        *,
        shared: bool,
    ) -> None:
        """The same for each hosted node."""

        def load_from(state: Mapping[str, Any]) -> None:
            for node in self.hosted:
                if name in state["nodes"][node]:
                    load(node, state["nodes"][node][name])

        def save_all() -> State:
            return {"nodes": {node: {name: save(node)} for node in self.hosted}}

        self.parts.append(Part(save_all, load_from, shared))

    def save(self, *, shared_only: bool = False) -> State:
        state: State = {"nodes": {node: {} for node in self.hosted}}
        for part in self._chosen(shared_only):
            entries = part.save()
            for node, own in entries.pop("nodes", {}).items():
                state["nodes"][node] |= own
            state |= entries
        return state

    def load(self, state: Mapping[str, Any], *, shared_only: bool = False) -> None:
        for part in self._chosen(shared_only):
            part.check(state)
        for part in self._chosen(shared_only):
            part.load(state)

    def mark(self) -> str:
        return repr([part.mark() for part in self._chosen(shared_only=True)])

    def _chosen(self, shared_only: bool) -> list[Part]:
        return [part for part in self.parts if (part.is_shared if shared_only else part.is_saved)]
