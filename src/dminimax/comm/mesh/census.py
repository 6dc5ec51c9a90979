"""What the sites settle before training. It is flooded, so it needs no lineup.

Whoever has a result floods that too. A site that comes later, or again, takes it as it is.
"""

import hashlib
import itertools
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dminimax.comm.group import Census
from dminimax.comm.integers import total_of
from dminimax.comm.masks import MaskKey, Masks
from dminimax.comm.mesh.driver import Driver
from dminimax.comm.mesh.lineup import named, without
from dminimax.comm.mesh.linker import RESULT
from dminimax.comm.mesh.protocol import Protocol
from dminimax.comm.mesh.roster import Roster
from dminimax.comm.processes import Processes
from dminimax.errors import NoQuorum

OnFirst = Callable[[Callable[[Driver], Any]], Any]
Term = Callable[[list[str], str], Any]  # given all sites' keys for masks, and the occasion


class _Settled(BaseException):
    """With the result that another site has of the work that is under way here."""


class MeshCensus(Census):
    """`on_first` runs some work on the site's first process, and gives all its result."""

    def __init__(
        self, roster: Roster, processes: Processes, key: MaskKey | None, on_first: OnFirst
    ) -> None:
        super().__init__(processes.sum)
        self._roster, self._key, self._on_first = roster, key, on_first
        self._nodes = range(roster.register.founders)
        self._topic, self._turns = "", itertools.count()

    def settle(self, topic: str, work: Callable[[], Any]) -> Any:
        self._topic, self._turns = topic, itertools.count()
        try:
            result = work()
        except _Settled as found:
            (result,) = found.args
        self._on_first(lambda driver: self._publish(driver, topic, result))
        return result

    def gather(self, value: Any) -> list[Any]:
        return self._round(lambda keys, occasion: value, list)

    def sum(self, tensor: Tensor) -> Tensor:
        tensor = super().sum(tensor)
        if self._key is None:
            return self._round(lambda *_: tensor.cpu(), _added).to(tensor)
        return total_of(tensor, self._add_up)

    def _add_up(self, words: np.ndarray) -> np.ndarray:
        def term(keys: list[str], occasion: str) -> Tensor:
            assert self._key is not None
            return torch.from_numpy(Masks(self._key, keys, occasion).next(0)(words.copy()))

        return self._round(term, _added).numpy().copy()

    def _round(self, term: Term, combine: Callable[..., Any]) -> Any:
        topics = [self._topic, f"{self._topic}/{next(self._turns)}"]
        topic, result = self._on_first(lambda driver: self._collect(driver, topics, term, combine))
        if topic == self._topic:
            raise _Settled(result)
        return result

    def _collect(
        self, driver: Driver, topics: list[str], term: Term, combine: Callable[..., Any]
    ) -> tuple[str, Any]:
        """A term holds for one set of processes. If one is replaced, all give theirs afresh."""
        latest, own = time.monotonic() + self._roster.start_timeout, self._roster.node

        def found(p: Protocol) -> str | None:
            return next((topic for topic in topics if (topic, RESULT) in p.entries), None)

        def occasion(p: Protocol) -> str | None:
            if without(self._nodes, p.view.live):
                return None
            lives = repr([p.records[node].instance for node in self._nodes]).encode()
            return f"{topics[-1]}/{hashlib.sha256(lives).hexdigest()[:16]}"

        def has_news(p: Protocol) -> bool:
            if found(p) or p.refusal() or not (name := occasion(p)):
                return bool(found(p) or p.refusal()) or p.now > latest
            given = [node for node in self._nodes if (name, node) in p.entries]
            return own not in given or len(given) == len(self._nodes)

        while True:
            driver.wait(has_news)
            with driver.turn() as protocol:
                if topic := found(protocol):
                    return topic, protocol.entries[topic, RESULT]
                if refusal := protocol.refusal():
                    raise refusal
                if (name := occasion(protocol)) is None:
                    if protocol.now > latest:
                        raise self._absence(protocol)
                elif (name, own) not in protocol.entries:
                    keys = [protocol.records[node].mask_key for node in self._nodes]
                    protocol.share({(name, own): term(keys, name)})
                elif has_news(protocol):
                    result = combine(protocol.entries[name, node] for node in self._nodes)
                    protocol.share({(topics[-1], RESULT): result})

    def _absence(self, protocol: Protocol) -> NoQuorum:
        return NoQuorum(
            f"{named(without(self._nodes, protocol.view.live))} did not come within start_timeout "
            f"({self._roster.start_timeout:g} s). With partition=local, every site must be there "
            "at the first start, to agree on classes and scaling"
        )

    def _publish(self, driver: Driver, topic: str, result: Any) -> None:
        with driver.turn() as protocol:
            protocol.share({(topic, RESULT): result})


def _added(terms: Any) -> Tensor:
    first, *others = terms
    return sum(others, first)
