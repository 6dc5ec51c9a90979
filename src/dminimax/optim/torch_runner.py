"""Running torch optimizers for one player: each node's step, and the gossip of its moments."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from dminimax.errors import DminimaxError
from dminimax.gossip.channel import Channel
from dminimax.methods.rule import Report
from dminimax.methods.torch_optimizers import TorchOptimizer
from dminimax.optim.gradient import Gradient
from dminimax.optim.plain import is_plain, plain
from dminimax.optim.state import MethodState


class TorchRunner:
    """`optimizers` has one for each hosted node.

    The second moments come to live in flat tensors, as the parameters do.
    """

    def __init__(
        self, name: str, method: TorchOptimizer, state: MethodState, optimizers: Sequence[Optimizer]
    ) -> None:
        self._name, self._counters, self._optimizers = name, state.counters, optimizers
        self.method, self.player = method, (player := state.players[name])
        self._parameters = [[own[i] for i in player.columns] for own in map(_flat, optimizers)]
        self.key, self._key_of_rest = f"optimizer_{name}", f"rest_of_optimizer_{name}"
        self.moments = {
            key: state.vector(key, name, dtype=player.rows.dtype)
            for key in method.second_moments(optimizers[0])
        }
        self._slots = [
            (optimizers[row], parameter, key, view)
            for key, moment in self.moments.items()
            for row, views in enumerate(player.by_node(player.in_spans(moment)))
            for parameter, view in zip(self._parameters[row], views, strict=True)
        ]
        self._channels = [
            state.channel(f"{key}_{name}", moment, "non-negative", name, every=method.track_every)
            for key, moment in self.moments.items()
            if method.gossip_moments
        ]
        self._wants_sparse = isinstance(optimizers[0], torch.optim.SparseAdam)
        self._targets: list[list[Tensor]] | None = None
        self._adopt_moments()

    @property
    def _updates(self) -> float:
        return self._counters[f"updates_{self._name}"]

    def move(self, gradient: Gradient, channel: Channel) -> list[Channel]:
        """Returns the moments' channels, which are under way."""
        channels, blocks = [channel, *self._channels], range(len(gradient.blocks))
        for each in channels:
            each.begin()
            for index in blocks:
                each.open(index)
        if "outgoing" in channel.state:
            channel.state["outgoing"].copy_(self.player.rows)
        self._step(gradient, channel.state.get("outgoing"))
        for each in channels:
            for index in blocks:
                each.send(index)
        return self._channels

    def stepsizes(self, columns: slice, gradient: Gradient) -> Tensor | float:
        """Of these coordinates, up to their groups' `lr`."""
        stepsizes = torch.ones_like(self.player.rows, dtype=torch.float64)
        for number, group in enumerate(self._optimizers[0].param_groups):
            own = self.player.group_columns(number)
            moments = {key: moment[:, own] for key, moment in self.moments.items()}
            stepsizes[:, own] = self.method.stepsize(group, moments, self._updates)
        return stepsizes[:, columns]

    def report(self) -> Report:
        means = {key: t.mean(1, keepdim=True).double() for key, t in self.moments.items()}
        ones = self.player.rows.new_ones(len(self.player.rows), 1, dtype=torch.float64)
        stepsize = self.method.stepsize(self._optimizers[0].param_groups[0], means, self._updates)
        return Report(ones * stepsize, [*means.values(), ones][0], 0.5)

    def local_states(self) -> list[tuple[dict[str, Any], ...]]:
        """Each node's other state, by parameter. None stands for a second moment."""
        return [
            tuple(
                {
                    key: None if key in self.moments else _on_cpu(value)
                    for key, value in optimizer.state.get(parameter, {}).items()
                }
                for parameter in parameters
            )
            for optimizer, parameters in zip(self._optimizers, self._parameters, strict=True)
        ]

    def local_tensors(self) -> list[list[Tensor]]:
        """The tensors of that state, such as momentum, each with its copy on every node."""
        return [
            [optimizer.state[p][key] for optimizer, p in zip(self._optimizers, copies, strict=True)]
            for copies in zip(*self._parameters, strict=True)
            for key, value in self._optimizers[0].state.get(copies[0], {}).items()
            if key not in (*self.moments, "step") and isinstance(value, Tensor)
        ]

    def save(self) -> dict[str, Sequence[Any]]:
        """By key of a node's state, what each node has there."""
        saved: dict[str, Sequence[Any]] = {self.key: self.local_states()}
        if self.method.needs_mean_gradient:
            saved[self._key_of_rest] = list(map(_beside_parameters, self._optimizers))
        return saved

    def restore(self, nodes: Sequence[Mapping[str, Any]]) -> None:
        """After the moments. The optimizer's own loading puts each value on its device."""
        places, shapes = self.player.columns, self.player.shapes
        for row, (optimizer, node) in enumerate(zip(self._optimizers, nodes, strict=True)):
            rest = copy.deepcopy(node.get(self._key_of_rest, {}))
            state, groups = rest.pop("state", {}), optimizer.param_groups
            for place, shape, own in zip(places, shapes, node[self.key], strict=True):
                for key, value in own.items():
                    if key in self.moments:
                        value = self.moments[key][row, places[place]].view(shape)
                    elif value is None and (moment := node.get(f"{key}_{self._name}")) is not None:
                        # An earlier release gossiped it.
                        value = _on_cpu(moment[places[place]].view(shape))
                    else:
                        value = _on_cpu(value)
                    state.setdefault(place, {})[key] = value
            for group, options in zip(groups, rest.pop("param_groups", ()), strict=False):
                group.update(options)
            optimizer.load_state_dict(optimizer.state_dict() | rest | {"state": state})
            optimizer.param_groups = groups  # the very dicts, which Minimax has too
        self._adopt_moments()

    def _step(self, gradient: Gradient, outgoing: Tensor | None) -> None:
        player, spans = self.player, gradient.spans
        if self._name == "y":
            spans = [(-span).to(player.rows.dtype) for span in spans]
        elif not gradient.is_spare:  # a tracked one may be wider than the parameters
            spans = [span.to(player.rows.dtype, copy=True) for span in spans]
        if self._targets is None and (outgoing is not None or not player.holds_all):
            self._targets = player.by_node(
                player.in_spans(player.rows if outgoing is None else outgoing)
            )
        missing = self._adopt_moments()
        for row, gradients in enumerate(player.by_node(spans)):
            gradients = [g.to_sparse(1) for g in gradients] if self._wants_sparse else gradients
            optimizer, parameters = self._optimizers[row], self._parameters[row]
            if optimizer.param_groups[0] is not player.groups[0]:
                for inner, group in zip(optimizer.param_groups, player.groups, strict=True):
                    inner.update(lr=group["lr"], weight_decay=group["weight_decay"])
            # As ever in torch, a parameter with no gradient is passed over.
            wanted = [
                p.grad is not None if gradient.is_local else p.requires_grad
                for p in player.holders[0 if player.stacked else row]
            ]
            targets = self._targets[row] if self._targets else []
            homes = [parameter.data for parameter in parameters] if targets else []
            own = [parameter.grad for parameter in parameters]
            try:
                _point(parameters, targets)
                for parameter, each, is_wanted in zip(parameters, gradients, wanted, strict=True):
                    parameter.grad = each if is_wanted else None
                self.method.step(optimizer)
            except Exception as error:
                if self._updates > 1 or self.moments:
                    raise
                name = type(optimizer).__name__
                raise DminimaxError(f"{name} cannot take a plain step(): {error}") from error
            finally:
                _point(parameters, homes)
                for parameter, earlier in zip(parameters, own, strict=True):
                    parameter.grad = earlier
        if missing:
            self._adopt_moments(missing)

    def _adopt_moments(self, missing: frozenset[int] = frozenset()) -> frozenset[int]:
        """Make each second moment a view of ours, and return the views that have none yet.

        One that was `missing` is new, and is added to what the neighbours have sent meanwhile.
        """
        absent = set()
        for optimizer, parameter, key, view in self._slots:
            state = optimizer.state.get(parameter, {})
            if key not in state:
                absent.add(id(view))
            elif (value := state[key]) is not view:
                state[key] = view.add_(value) if id(view) in missing else view.copy_(value)
        return frozenset(absent)


def _flat(optimizer: Optimizer) -> list[Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def _point(parameters: Sequence[Tensor], targets: Sequence[Tensor]) -> None:
    for parameter, target in zip(parameters, targets, strict=False):
        parameter.data = target


def _on_cpu(value: Any) -> Any:
    return value.to("cpu", copy=True) if isinstance(value, Tensor) else copy.deepcopy(value)


def _beside_parameters(optimizer: Optimizer) -> dict[str, Any]:
    """Some optimizers count their steps, or estimate a distance, in their groups or elsewhere."""
    whole = optimizer.state_dict()
    whole["state"] = {k: each for k, each in whole.get("state", {}).items() if isinstance(k, str)}
    whole["param_groups"] = [
        {key: each for key, each in group.items() if key != "params" and is_plain(each)}
        for group in whole.get("param_groups", ())
    ]
    return plain({key: copy.deepcopy(each) for key, each in whole.items() if is_plain(each)})
