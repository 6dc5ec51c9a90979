"""A method at work: estimate, update the state, gossip it, step, gossip, project."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from dminimax.errors import DminimaxError
from dminimax.gossip.channel import Channel
from dminimax.gossip.codecs import WIRES
from dminimax.gossip.gossip import Gossip, Kind
from dminimax.methods import Method, Rule
from dminimax.methods.order import ANCHORED
from dminimax.methods.torch_optimizers import TorchOptimizer
from dminimax.optim.constraints import Constraints
from dminimax.optim.gradient import Gradients
from dminimax.optim.oracle import Oracle
from dminimax.optim.replicas import Replicas
from dminimax.optim.rule_runner import RuleRunner
from dminimax.optim.sketched import SketchedMean
from dminimax.optim.state import MethodState, updating
from dminimax.optim.torch_runner import TorchRunner
from dminimax.sets import Projection


class Executor:
    """Its order says which gradients a step evaluates, and when each player moves."""

    def __init__(
        self,
        method: Method,
        model: Replicas,
        projections: Mapping[str, Projection | None],
        gossip: Gossip,
        *,
        compiles: bool,
    ) -> None:
        self.method, self.model = method, model
        self.players = "xy" if model.players["y"].size else "x"
        self.state = state = MethodState(model.players, gossip, compiles=compiles)
        sketched = gossip.relays and SketchedMean(method, state, projections)
        self.oracle = Oracle(method, state, sketched)
        own = {name: method.of(name) for name in "xy"}
        for name, most in sketched.most_momentum.items() if sketched else ():
            own[name] = own[name].with_momentum_up_to(most)
        if not gossip.options.rank and (rounding := WIRES[gossip.options.wire].rounding):
            own = {name: each.with_rounding(rounding) for name, each in own.items()}
        rules = {name: rule for name, rule in own.items() if isinstance(rule, Rule)}
        scalars, self._scalar_channels = _lay_out_scalars(rules, state)
        self._rules = {n: RuleRunner(n, rules[n], state, scalars[n]) for n in rules}
        if len(rules) == len(self.players) == 2 and type(rules["x"]) is type(rules["y"]):
            x, y = self._rules.values()
            x.opponent, y.opponent = y, x
        self.torch_runners = {
            name: TorchRunner(name, each, state, model.source.optimizers[name])
            for name in self.players
            if isinstance(each := own[name], TorchOptimizer)
        }
        thinned = [each for each in self.torch_runners.values() if each.method.track_every > 1]
        if thinned and not any(each.moments for each in thinned):
            raise DminimaxError("track_every has no effect: the optimizer has no second moments")
        self.runners: dict[str, RuleRunner | TorchRunner] = {**self._rules, **self.torch_runners}
        self._constraints = {n: Constraints(self.runners[n], projections[n]) for n in self.players}
        self._channels = {}
        for name, constraints in self._constraints.items():
            kind: Kind = "x" if name == "x" else "y"
            rows, project = model.players[name].rows, constraints.project if constraints else None
            self._channels[name] = state.channel(name, rows, kind, name, project=project)
        self._anchors = [
            (model.players[name], state.vector("anchor", name, "point"))
            for name in "xy" * (method.order in ANCHORED)
        ]
        self._late: list[Channel] = []
        self._order, self._needs_closure = method.order, method.needs_closure

    @property
    def steps(self) -> int:
        return int(self.state.counters["steps"])

    def step(self, closure: Callable[[], Any] | None) -> Any:
        if closure is None and self._needs_closure:
            raise DminimaxError(
                f"{self.method.name}, as set up here, evaluates more than once a step: call "
                "step(closure), with a closure that zeroes the gradients and calls backward"
            )
        self.state.counters["steps"] += 1
        self.oracle.begin(closure)
        if self._order == "simultaneous":
            self._move(self._observe(self.players))
        elif self._order == "alternating":
            y_moves = self.method.y_moves(self.steps) if "y" in self.players else 0
            for player in "y" * y_moves + "x":
                self._move(self._observe(player))
        elif self._order == "extragradient":
            self._extragradient()
        else:
            self._optimistic()
        return self.oracle.results[0] if self.oracle.results else None

    def take_over(self, earlier: "Executor") -> None:
        """Go on from another layout. A parameter that is new has the state of a fresh start."""
        self.state.restore_counts(earlier.state.counts())
        # What was in flight is dropped, which keeps the nodes' mean.
        for name in self.state.tensors.keys() & earlier.state.tensors.keys() - self.state.messages:
            new, old = self.state.tensors[name], earlier.state.tensors[name]
            if player := self.state.owners.get(name):
                here, there = (each.model.players[player].columns for each in (self, earlier))
                for place in here.keys() & there.keys():
                    new[:, here[place]] = old[:, there[place]]
            else:
                new.copy_(old)

    def replace_by_mean(self, means: Callable[[list[Tensor]], list[Tensor]]) -> None:
        """Give every node the mean of the nodes' parameters and states. One sum."""
        tables = [each for name, each in self.state.tensors.items() if self.state.is_shared(name)]
        tables += [player.rows for player in self.model.players.values()]
        inner = [rows for each in self.torch_runners.values() for rows in each.local_tensors()]
        stacked = [*tables, *map(torch.stack, inner)]
        for rows, mean in zip([*map(list, tables), *inner], means(stacked), strict=True):
            for row in rows:
                row.copy_(mean)
        for player in self.model.players.values():
            player.publish()

    def _extragradient(self) -> None:
        """Look ahead with one gradient, then move from the start with the one found there."""
        self._drop_anchor()
        with self.state.looking_ahead():
            self._move(self._observe(self.players))
        gradients = self._observe(self.players)
        self._return_to_anchor()
        self._move(gradients)

    def _optimistic(self) -> None:
        """Extragradient that looks ahead with the previous gradient, so one evaluation a step.

        Between steps the model holds the look-ahead point, where the next gradient is wanted.
        """
        gradients = self._observe(self.players)
        if self.steps > 1:
            self._return_to_anchor()
        self._move(gradients)
        self._drop_anchor()
        with self.state.looking_ahead():
            self._move(gradients)

    def _observe(self, players: str) -> Gradients:
        """Estimate these players' gradients here, and let the rules adapt to them."""
        gradients = self.oracle.estimate(players)
        for name in players:
            self.state.counters[f"updates_{name}"] += 1
        ruled = [(self._rules[name], gradients[name]) for name in players if name in self._rules]
        for _ in updating(self._scalar_channels, 1):
            for runner, gradient in ruled:
                runner.update_node(gradient)
        self._finish(self._scalar_channels)
        for runner, gradient in ruled:
            runner.update_coordinates(gradient)
        for runner, _ in ruled:
            self._finish(runner.channels)
        return gradients

    def _move(self, gradients: Gradients) -> None:
        # y first: it is usually the smaller, and should not queue behind x on the wire.
        names = sorted(gradients, reverse=True)
        for name in names:
            self._constraints[name].gradient = gradients[name]
            self._late += self.runners[name].move(gradients[name], self._channels[name]) or []
        while self._late:
            self._late.pop(0).finish()
        for name in names:
            self._channels[name].finish()
            del self._constraints[name].gradient  # or it would outlive zero_grad()
            self.model.players[name].publish()
            # So that autograd refuses a graph from before the move, as after any optimizer's step.
            torch.autograd.graph.increment_version(self.model.players[name].parameters)

    def _drop_anchor(self) -> None:
        for player, anchor in self._anchors:
            anchor.copy_(player.rows)

    def _return_to_anchor(self) -> None:
        for player, anchor in self._anchors:
            player.write(anchor)

    def _finish(self, channels: Mapping[Channel, bool]) -> None:
        for channel, is_late in channels.items():
            if is_late:
                self._late.append(channel)
            else:
                channel.finish()


def _lay_out_scalars(
    rules: Mapping[str, Rule], state: MethodState
) -> tuple[dict[str, dict[str, Tensor]], dict[Channel, bool]]:
    """Both players' per-node state. All that is gossiped at the same times shares one message."""
    tables: dict[tuple[Kind | None, int, bool], list[tuple[str, str, Any]]] = {}
    for name, rule in rules.items():
        for key, each in rule.state().items():
            if each.per == "node":
                when = (each.gossip, each.every, each.late)
                tables.setdefault(when, []).append((name, key, each.start))
    scalars: dict[str, dict[str, Tensor]] = {name: {} for name in rules}
    channels: dict[Channel, bool] = {}
    for (kind, every, late), entries in tables.items():
        table = state.scalars(len(entries))
        for (name, key, start), column in zip(entries, table.split(1, 1), strict=True):
            scalars[name][key] = state.keep(f"{key}_{name}", column.fill_(start))
        if kind is not None:
            title = f"scalars_{len(channels)}"
            channels[state.channel(title, table, kind, every=every)] = late
    return scalars, channels
