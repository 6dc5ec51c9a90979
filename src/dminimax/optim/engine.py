"""Two players, a method and a network, from the first agreement to each step and each sync."""

import contextlib
import json
import warnings
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from dminimax.comm.group import Interrupted
from dminimax.comm.registry import Part, Registry
from dminimax.errors import DminimaxError, first_difference
from dminimax.gossip.gossip import Gossip
from dminimax.methods import Method
from dminimax.methods.torch_optimizers import TorchOptimizer
from dminimax.network import Network
from dminimax.optim.buffers import Buffers, renew_singular_vectors
from dminimax.optim.executor import Executor
from dminimax.optim.mean_gradient import gossips_unsafely, sums_gradients
from dminimax.optim.migrations import FORMAT, RETIRED, in_current_format
from dminimax.optim.plain import comparable, group_options, plain
from dminimax.optim.players import Players, refuse_idle_keys
from dminimax.optim.randomness import SharedSeedCheck
from dminimax.optim.replicas import Replicas
from dminimax.optim.state_dict import method_part
from dminimax.sets import Projection, describe_projection

_SAME_GROUPS = (
    ". All sites must train the same parameter groups; give one that starts later from the "
    "start, frozen"
)
_RETIRED_GOSSIP = (
    "this state was saved under a form of gossip that no longer exists. It goes on from "
    "its step and the mean of its nodes' weights, under the network's present options"
)


class Engine:
    """Making one checks the arguments. `start` is a collective, and `sync` must follow it.

    Attributes:
        executor: made anew whenever the trained parameters change.
        state: all that is saved, to which a trainer adds its own.
        is_averaged: the parameters hold the network's mean for now.
    """

    def __init__(
        self,
        players: Players,
        method: Method,
        network: Network,
        projections: Mapping[str, Projection | None],
    ) -> None:
        self.players, self.method, self.network = players, method, network
        self.param_groups = [*players.groups["x"], *players.groups["y"]]
        self._projections = projections
        network.options.check_method(method.second_point)
        terms = method, network.options, network.graph
        self._is_unsafe = not network.stays_alone and gossips_unsafely(*terms)
        self._sums_gradients = self._is_unsafe and sums_gradients(*terms)
        for name, each in projections.items():
            if each is not None and not callable(each):
                raise DminimaxError(f"project_{name} must be a set or a function, not {each!r}")
        self.is_averaged = self._has_loaded = self._is_retired = False
        self._agreed = Replicas(players)

    def start(self) -> None:
        self.group, model = self.network.group, self._agreed
        self.group.agree("optimizer", self._facts(model))
        model.start_from_node_zero(self.group.processes)
        self.group.agree("frozen parameters", model.frozen_checksums())
        device = model.players["x"].rows.device
        self.gossip = self.network.gossip(device, sums_gradients=self._sums_gradients)
        with self.group.processes.sharing_errors(), torch.no_grad():
            self.executor = self.execute(model, self.gossip)
        self.state = Registry(self.group.hosted)
        self.state.parts += [
            Part(self._save_setup, self._note_load, True, self._check_setup, self._mark),
            method_part(lambda: self.executor, self.group.hosted, is_shared=False),
            method_part(lambda: self.executor, self.group.hosted, is_shared=True),
        ]
        size = sum(each.copies[0].nbytes for own in model.given.values() for each in own)
        self.group.register(self.state, lambda: self.executor.steps, size)
        self._seeds = SharedSeedCheck(device)
        self._compare_seeds()

    def execute(self, model: Replicas | None, gossip: Gossip, *, compiles: bool = True) -> Executor:
        players, model = self.players, model or self._agreed
        for name in "xy":
            if isinstance(own := self.method.of(name), TorchOptimizer) and not players.borrows:
                players.extend_optimizers(name, own)
        gossip.reset()
        self._digest = str(zlib.crc32(json.dumps([model.trained, model.layout()]).encode()))
        return Executor(self.method, model, self._projections, gossip, compiles=compiles)

    @torch.no_grad()
    def step(
        self,
        closure: Callable[[], Any] | None,
        is_scaled: bool = False,
        scale: Tensor | None = None,
    ) -> Any:
        """Under a GradScaler it `is_scaled`, by `scale` unless the user has undone that."""
        self.announce("step()")
        guard = self.executor.oracle.guard
        guard.is_scaled, guard.scale = is_scaled, scale
        for group in self.param_groups if scale is not None else ():
            for parameter in group["params"]:
                if parameter.grad is not None:
                    parameter.grad.div_(scale)
        loss, buffers = self.executor.step(closure), self.players.buffers
        if buffers.norms:
            buffers.keep_statistics_finite()
        if self.gossip.team is not None:
            buffers.replace(self.gossip.team.from_first)
        if self._seeds.has_twin:
            self._seeds.after_step()
        return loss

    @torch.no_grad()
    def sync(self, is_leaving: Callable[[], bool] = lambda: False) -> bool:
        """Between steps. Returns whether the members have regrouped, when `steps` may jump."""
        if not self.group.sync(is_leaving):
            return False
        if not self.group.members.is_seamless:
            # The trackers' and the unsent errors' sums hold only over one set of nodes that has
            # missed nothing. All start them anew, which makes them hold over the members.
            self.gossip.rewire(self.group.members.graph)
            self.executor.state.clear_transient()
        self._compare_seeds()
        return True

    @torch.no_grad()
    def announce(self, call: str) -> None:
        """Before talking. What a rank has done alone since it last talked, all must have done."""
        processes, whose = self.group.processes, f" of optimizer {self.gossip.number}"
        model = self.executor.model if self.is_averaged else self._layout()
        if self._has_loaded:
            processes.note("load_state_dict()" + whose)
            processes.require_agreement({"the step of the loaded state": self.executor.steps})
        if model is not self._agreed:
            processes.note("a change of the trained parameters" + whose)
            processes.require_agreement(self._facts(model))
            if not self._has_loaded:
                model.start_from_node_zero(processes, self._agreed)
            self._fit(model)
        self._agreed, self._has_loaded = model, False
        self.group.note(call + whose, self._digest)
        if self._is_retired and not self.is_averaged:
            with contextlib.suppress(Interrupted):  # then the next call does it
                self.executor.replace_by_mean(self.group.means)
                self.executor.state.clear_transient()  # a sum never evens the trackers out
                self._is_retired = False

    def load(self, state: Any) -> None:
        """Of any release."""
        self.state.load(in_current_format(state, was_unsafe=self._is_unsafe))

    @contextlib.contextmanager
    def holding(self, means: dict[str, Tensor], others: Buffers | None = None) -> Iterator[None]:
        """These values on every node inside, and each node's own after. It empties `means`."""
        model, others = self.executor.model, others or Buffers({}, stacked=False)
        own = {name: rows.detach().clone() for name, rows in (model.rows() | others.rows()).items()}
        outer, self.is_averaged = self.is_averaged, True
        try:
            with torch.no_grad():
                for target in (model, others):
                    target.write({name: mean.expand_as(own[name]) for name, mean in means.items()})
                means.clear()  # a model's worth of memory, which evaluation may want
                if not (self.network.stays_alone or self.players.stacked):
                    renew_singular_vectors([*model.buffers.modules, *others.modules])
            yield
        finally:
            self.is_averaged = outer
            with torch.no_grad():
                model.bind()  # or the next step would take in the means from wherever they now are
                model.write(own)
                others.write(own)

    def _layout(self) -> Replicas:
        """Of the parameters that train now, which the executor may not have yet."""
        if self.players.borrows:
            self.players.follow_optimizers(self.param_groups)
        else:
            refuse_idle_keys(self.param_groups)
        model = self.executor.model
        model.bind()
        return Replicas(self.players, model) if model.is_outdated() else model

    def _fit(self, model: Replicas) -> Replicas:
        if model is not self.executor.model:
            earlier, self.executor = self.executor, self.execute(model, self.gossip)
            self.executor.take_over(earlier)
        return model

    def _describe(self, model: Replicas) -> dict[str, Any]:
        """What a saved state, the other ranks and a joiner must all match."""
        counts = {f"{name}'s groups": len(own) for name, own in self.players.groups.items()}
        network = self.network.settings()
        return plain(network | self.method.describe() | model.layout() | counts)

    def _facts(self, model: Replicas) -> dict[str, Any]:
        """With what a saved state may differ in, as it brings its own or has no need of it."""
        facts = self._describe(model) | model.message_layout()
        for name, groups in self.players.groups.items():
            facts[f"project_{name}"] = describe_projection(self._projections[name])
            for number, group in enumerate(groups):
                whose = f"_{name}" if len(groups) == 1 else f" in {name}'s group {number}"
                options = group_options(group) | {"set": describe_projection(group.get("project"))}
                facts |= {key + whose: comparable(value) for key, value in options.items()}
        return facts

    def _save_setup(self) -> dict[str, Any]:
        model = self._fit(self._layout())
        setup = {"setup": self._describe(model), "trained": plain(model.trained)}
        return {"format": FORMAT, RETIRED: self._is_retired} | setup

    def _check_setup(self, state: Mapping[str, Any]) -> None:
        """It also lays the model out as the state has it, if other parameters trained then."""
        ours = model = self._layout()
        theirs, donor = state.get("trained", ours.trained), state.get("donor")
        if theirs != ours.trained and all(len(theirs[n]) == len(ours.trained[n]) for n in "xy"):
            # A joiner may have been away while a parameter was unfrozen, but cannot be ahead.
            is_behind = state["counters"]["steps"] != self.executor.steps and not any(
                mine and not its
                for n in "xy"
                for mine, its in zip(ours.trained[n], theirs[n], strict=True)
            )
            if donor is None or is_behind or self.group.members.changes == 0:
                model = Replicas(self.players, trained=theirs)
        setup = state["setup"] | (self.network.options.model_dump() if state.get(RETIRED) else {})
        if difference := first_difference(self.method.canonical(setup), self._describe(model)):
            key, saved, current = difference
            origin = "the saved state" if donor is None else f"node {donor}"
            rule = "" if donor is None else _SAME_GROUPS
            raise DminimaxError(f"{origin} differs in {key}: it has {saved}, not {current}{rule}")
        if donor is not None and model is not ours:
            for name in "xy":
                for place in model.players[name].columns.keys() - ours.players[name].columns:
                    model.given[name][place].copies[0].requires_grad_()
        self._fit(model)

    def _note_load(self, state: Mapping[str, Any]) -> None:
        self._has_loaded, self._is_retired = True, bool(state.get(RETIRED))
        if self._is_retired and self.group.processes.rank == 0:
            warnings.warn(_RETIRED_GOSSIP, stacklevel=1)

    def _mark(self) -> str:
        self._fit(self._layout())
        missed = int(self.executor.state.counters["missed"])
        return f"{self._digest} {missed:020} {self._is_retired}"

    def _compare_seeds(self) -> None:
        with contextlib.suppress(Interrupted):  # then the next sync does it
            self._seeds.compare(self.group)
