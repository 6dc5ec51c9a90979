"""A group of sites, whose members come and go. A site's first process has its links."""

import json
import logging
import math
import time
import uuid
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib.metadata import version
from typing import Any, TypeVar

from torch import Tensor

from dminimax.comm.group import Group, Interrupted, Members
from dminimax.comm.masks import Masks
from dminimax.comm.mesh.admission import FOUNDERS
from dminimax.comm.mesh.census import MeshCensus
from dminimax.comm.mesh.driver import LEAST_ROOM, Driver, Sent
from dminimax.comm.mesh.history import History
from dminimax.comm.mesh.lineup import Lineup, Progress, named, without
from dminimax.comm.mesh.protocol import Protocol
from dminimax.comm.mesh.roster import Roster
from dminimax.comm.mesh.transfer import MeshHop, MeshTransfer
from dminimax.comm.mesh.values import pack
from dminimax.comm.mesh.wiring import graph_of, graph_over, pairs_over
from dminimax.comm.placement import Placement
from dminimax.comm.processes import Processes
from dminimax.comm.registry import Part, Registry
from dminimax.comm.transport import Messages, Transfer
from dminimax.errors import DminimaxError, NoQuorum
from dminimax.graphs import Graph

_T = TypeVar("_T")
_MOST_MODELS = 32  # that a neighbour may make this site hold; a whole state is far fewer
_FAILURES = {kind.__name__: kind for kind in (Interrupted, NoQuorum)}
_RULE = "Sites must make the same calls, with the same parameters, at the same optimizer.steps"

_logger = logging.getLogger(__name__)


class MeshGroup(Group):
    _asks_first = False

    def __init__(
        self, processes: Processes, graph: Graph, procs_per_node: int, masks: bool, roster: Roster
    ) -> None:
        size, timeout = graph.size, processes.timeout
        placement = Placement(size, processes.count, procs_per_node, roster.node)
        super().__init__(processes, placement, masks)
        self.census = MeshCensus(roster, processes, self.mask_key, self._patiently)
        self.members = Members(range(size), graph, Placement(size, size), roster.node % size)
        self.is_broken = True
        self._roster, self._graph, self._history = roster, graph, History(self.history)
        self._progress = Progress(lineage=uuid.uuid4().hex)
        self._lineup: Lineup | None = None
        self._state: Registry | None = None
        self._joined_at, self._mismatched_at = 0, -1
        self._driver: Driver | None = None
        self._saved_keys: tuple[str, ...] = ()
        processes.set_timeout(2 * timeout + roster.deadline)  # the first may wait for a hung site
        facts = {"the release": version("dminimax"), FOUNDERS: size}
        facts |= {"graph": graph.name, "graph's weights": graph.fingerprint}
        facts |= {"deadline": roster.deadline, "quorum": roster.quorum, "masks": masks}
        public = self.mask_key.public if self.mask_key else ""
        with processes.sharing_errors():
            if processes.rank == 0:
                self._driver = Driver(roster, graph, timeout, facts, public)

    def agree(self, topic: str, facts: Mapping[str, Any]) -> None:
        super().agree(topic, facts)
        if self._driver is not None:
            with self._driver.turn() as protocol:
                protocol.add_facts(topic, json.loads(json.dumps(facts, default=str)))

    def note(self, call: str, detail: str = "") -> None:
        super().note(call)
        if self._driver is not None:
            with self._driver.turn() as protocol:
                protocol.note(call, detail)

    def exchange(self, tag: int, receives: Messages, *, lingers: bool = False) -> Transfer:
        return MeshTransfer(self._driver, self.processes, self.members.nodes, str(tag), receives)

    def _hop(self, tag: int, receives: Messages) -> Transfer:
        return MeshHop(self._driver, self.processes, self.members.nodes, str(tag), receives)

    def sum(self, tensor: Tensor) -> Tensor:
        def add(ours: Tensor, theirs: Tensor) -> Tensor:
            if ours.shape != theirs.shape:
                shapes = f"{list(ours.shape)} here and {list(theirs.shape)} at another site"
                raise DminimaxError(f"a sum has the shape {shapes}. {_RULE}")
            return ours.add_(theirs)

        def total(driver: Driver) -> Tensor:
            add_up = partial(self._reduce, driver, combine=add)
            return self._masks.total(own.cpu(), add_up) if self._masks else add_up(own.cpu())

        own = self.processes.sum(tensor)  # which is a copy
        return self._on_first(total).to(own.device)

    def gather(self, value: Any) -> list[Any]:
        own = super().gather(value)
        return self._on_first(lambda driver: self._reduce(driver, own, list.__add__))

    def metrics(self) -> dict[str, float]:
        return {"live_nodes": len(self.members.nodes)}

    def register(self, state: Registry, step: Callable[[], int], model_bytes: int) -> None:
        if self._state is not None:
            raise DminimaxError("a network with peers takes one Minimax, which holds both players")
        self._state, self._step = state, step
        if self._driver is not None:
            self._driver.most_bytes = LEAST_ROOM + _MOST_MODELS * model_bytes
        state.parts.append(Part(self._save, self._load, is_shared=False, check=self._check))

    def sync(self, is_leaving: Callable[[], bool] = lambda: False) -> bool:
        def is_due(driver: Driver) -> bool:
            with driver.turn() as protocol:
                is_parting = is_leaving() and self.members.parting_step != self._step()
                return self.is_broken or is_parting or protocol.is_over

        if not self._on_first(is_due):
            return False
        assert self._state is not None
        self._progress = before = self._advanced()._replace(mark=self._state.mark())
        self._lineup, self.is_broken, donor = None, True, None
        with self.processes.allowing(math.inf):
            self._on_first(lambda driver: self._halt(driver, is_leaving()))
            has_begun = False
            while not has_begun:
                has_begun, fields = self._on_first(lambda driver: self._next(driver, is_leaving))
                lineup = Lineup._make((*fields[:-1], Progress(*fields[-1])))
                if not has_begun and (source := self._hand_over(lineup)) is not None:
                    donor = source

        def record(driver: Driver) -> int:
            with driver.turn() as protocol:
                self._history.add(lineup, before, donor, protocol.records, protocol.view)
            if lineup.register != self._saved_keys and (file := self._roster.register_file):
                self._roster.register._replace(keys=lineup.register).save(file)
                self._saved_keys = lineup.register
            return len(self._history.absent_since)

        self._begin(lineup, self._on_first(record))
        return True

    def close(self) -> None:
        driver, self._driver = self._driver, None
        if driver is not None:
            driver.close()
        super().close()

    def _halt(self, driver: Driver, is_leaving: bool) -> None:
        with driver.turn() as protocol:
            mismatch, step = protocol.mismatch, self._progress.step
            protocol.halt(self._progress._replace(is_leaving=is_leaving))
        if mismatch and step == self._mismatched_at:
            raise DminimaxError(f"{mismatch}, again at step {step}. {_RULE}")
        if mismatch:
            self._mismatched_at = step
            warnings.warn(f"{mismatch}, so this site went on without it. {_RULE}", stacklevel=1)

    def _next(self, driver: Driver, is_leaving: Callable[[], bool]) -> tuple[bool, tuple[Any, ...]]:
        """The lineup that has begun, or else one whose state this site has yet to say it holds."""

        def is_short(protocol: Protocol) -> bool:
            return not protocol.view.has_quorum

        def has_news(p: Protocol) -> bool:
            is_proposed = p.proposal is not None and not p.own.has_state
            return bool(p.failure or p.lineup or is_proposed or (is_short(p) and is_leaving()))

        remark = time.monotonic() + 1
        while True:
            driver.wait(lambda p: has_news(p) or p.now > remark)  # noqa: B023
            with driver.turn() as protocol:
                if has_news(protocol) and (lineup := protocol.lineup or protocol.proposal):
                    driver.round = lineup.round
                    return lineup is protocol.lineup, (*lineup[:-1], tuple(lineup.progress))
                if has_news(protocol):
                    failure = protocol.failure or NoQuorum("too few sites are left to stop with")
                    protocol.withdraw()
                    break
                is_held_up = is_short(protocol) or not protocol.own.round
                view = protocol.view
                absent, quorum = without(view.admitted, view.members), view.quorum
            remark = math.inf if is_held_up else remark + 1
            if is_held_up and absent:
                _logger.warning("waiting for %s, with a quorum of %d", named(absent), quorum)
        raise failure

    def _hand_over(self, lineup: Lineup) -> int | None:
        """Fetch the state if this site lacks it, and pass it on. Returns whom it came from."""
        assert self._state is not None
        node, tag, state = self._roster.node, f"state of {lineup.id}", None
        parent, heirs = lineup.place_in_forest(node, lineup.holders)
        if parent is not None:
            state = self._on_first(lambda driver: driver.take(driver.expect(parent, tag))[1])
            if state is None:
                return None
        if heirs and self._driver is not None:
            _send(self._driver, heirs, tag, state or self._state.save(shared_only=True))
        if state is not None:
            (own,) = state["nodes"].values()
            self._state.load(state | {"nodes": {node: own}, "donor": parent}, shared_only=True)
            self._progress = lineup.progress._replace(is_exact=False)
        if self._driver is not None:
            with self._driver.turn() as protocol:
                protocol.hold(lineup)
        return parent

    def _begin(self, lineup: Lineup, absent: int) -> None:
        nodes, kept = lineup.members, lineup.progress
        if self.mask_key is not None and self._driver is not None:
            self._masks = Masks(self.mask_key, lineup.mask_keys, lineup.id)
        self._progress = kept._replace(lineage=lineup.id, run=lineup.run, is_exact=False)
        self._lineup, self.is_broken = lineup, False
        self._joined_at = self._joined_at if self.members.changes else kept.step
        self.members = Members(
            nodes,
            graph_over(self._graph, nodes)
            if lineup.pairs == pairs_over(self._graph, nodes)
            else graph_of(nodes, lineup.pairs),
            Placement(len(nodes), len(nodes)),
            seat=nodes.index(self._roster.node),
            changes=self.members.changes + 1,
            is_seamless=kept.is_exact,
            absent=absent,
            parting_step=kept.step if kept.is_leaving else None,
        )

    def _advanced(self) -> Progress:
        """With the steps that have been taken in this lineup."""
        earlier, step = self._progress, self._step()
        work = earlier.work + (step - earlier.step) * len(self.members.nodes)
        return earlier._replace(step=step, work=work)

    def _save(self) -> dict[str, Any]:
        progress, is_exact = self._advanced(), self._lineup is not None
        if self._driver is not None:
            with self._driver.turn() as protocol:
                is_exact &= protocol.is_intact and self.members.graph is self._graph
        site = {key: getattr(progress, key) for key in ("work", "lineage", "run")}
        return {"site": site | {"is_exact": is_exact, "absent_since": self._history.absent_since}}

    def _check(self, saved: Mapping[str, Any]) -> None:
        if self._joined_at and saved.get("site", {}).get("run", "") not in ("", self._progress.run):
            raise DminimaxError(
                "the state is of another run than the one that this site has joined"
            )

    def _load(self, saved: Mapping[str, Any]) -> None:
        """A state that was saved without peers was trained by all."""
        step = self._step()
        site = {"work": step * self._graph.size, "is_exact": True, **saved.get("site", {})}
        self._history.absent_since = dict(site.pop("absent_since", {}))
        self._progress, self._lineup, self.is_broken = Progress(step, **site), None, True

    def _reduce(self, driver: Driver, value: _T, combine: Callable[[_T, _T], _T]) -> _T:
        """Up a tree of the links and down again."""

        def receive(node: int) -> _T:
            has_come, theirs = driver.take(driver.expect(node, "sum"))
            if not has_come:
                raise Interrupted
            return theirs

        if self.is_broken or self._lineup is None:
            raise Interrupted
        parent, children = self._lineup.place_in_forest(self._roster.node, self._lineup.members[:1])
        for child in children:
            value = combine(value, receive(child))
        if parent is not None:
            _send(driver, [parent], "sum", value)
            value = receive(parent)
        driver.flush(_send(driver, children, "sum", value))
        return value

    def _patiently(self, work: Callable[[Driver], _T]) -> _T:
        with self.processes.allowing(math.inf):
            return self._on_first(work)

    def _on_first(self, work: Callable[[Driver], _T]) -> _T:
        """Its result or its failure, on each of the site's processes."""
        result: Any = None
        failure: BaseException | None = None
        try:
            if self._driver is not None:
                result = work(self._driver)
            elif self.processes.rank == 0:
                raise DminimaxError("the network is closed")
        except (DminimaxError, Interrupted) as error:
            failure = error
        if self.processes.count > 1:
            own = result, failure and (type(failure).__name__, str(failure))
            result, told = self.processes.gather(own)[0]
            failure = failure or (told and _FAILURES.get(told[0], DminimaxError)(told[1]))
        if failure is not None:
            self.is_broken = True
            raise failure
        return result


def _send(driver: Driver, nodes: Sequence[int], tag: str, value: Any) -> list[Sent]:
    buffers: list[memoryview] = []
    packed = pack(value, buffers) if nodes else None
    return [driver.send(node, tag, buffers, value=packed) for node in nodes]
