"""Running torch optimizers for one player: each node's step, and the gossip of its moments."""

import copy
from collections import OrderedDict, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from dminimax.errors import DminimaxError
from dminimax.methods.rule import Report
from dminimax.methods.torch_optimizers import SECOND_MOMENTS, TorchOptimizer, stepsize_of
from dminimax.network.channel import Channel
from dminimax.optim.gradient import Gradient
from dminimax.optim.players import Group
from dminimax.optim.state import MethodState


class TorchRunner:
    """`optimizers` has one for each hosted node, and `places` says which parameters train.

    The second moments come to live in flat tensors, as the parameters do.
    """

    def __init__(
        self,
        name: str,
        method: TorchOptimizer,
        state: MethodState,
        groups: Sequence[Group],
        optimizers: Sequence[Optimizer],
        places: Sequence[int],
    ) -> None:
        self._name, self._groups, self._optimizers = name, groups, optimizers
        self._player = player = state.players[name]
        self._counters, self._places = state.counters, places
        self._parameters = [[_flat(each)[index] for index in places] for each in optimizers]
        self.moments = {
            key: state.vector(key, name, dtype=dtype)
            for key, dtype in _second_moments(optimizers[0]).items()
        }
        self._views = {key: player.by_node(player.in_spans(t)) for key, t in self.moments.items()}
        self._channels = [
            state.channel(f"{key}_{name}", moment, "non-negative", name, every=method.track_every)
            for key, moment in self.moments.items()
            if method.gossip_moments
        ]
        self.is_thinned = method.track_every > 1
        self._targets: list[list[Tensor]] | None = None
        self.is_coordinatewise = type(optimizers[0]) is not torch.optim.SGD
        self.knows_metric = all(
            stepsize_of(optimizers[0], group, self.moments, slice(0), 1) is not None
            for group in optimizers[0].param_groups
        )
        self._adopt_moments()

    def move(self, gradient: Gradient, channel: Channel) -> list[Channel]:
        """Returns the moments' channels, which are under way."""
        channels, blocks = [channel, *self._channels], range(len(gradient.blocks))
        for each in channels:
            each.begin()
            for index in blocks:
                each.open(index)
        if "outgoing" in channel.state:
            channel.state["outgoing"].copy_(self._player.rows)
        self._step(gradient, channel.state.get("outgoing"))
        for each in channels:
            for index in blocks:
                each.send(index)
        return self._channels

    def stepsizes(self, columns: slice, gradient: Gradient) -> Tensor | float:
        """Of these coordinates, up to their groups' `lr`."""
        optimizer, steps = self._optimizers[0], self._counters[f"updates_{self._name}"]
        stepsizes = torch.ones_like(self._player.rows, dtype=torch.float64)
        for number, group in enumerate(optimizer.param_groups):
            own = self._player.group_columns(number)
            stepsizes[:, own] = stepsize_of(optimizer, group, self.moments, own, steps)  # type: ignore[assignment]
        return stepsizes[:, columns]

    def report(self) -> Report:
        optimizer, steps = self._optimizers[0], self._counters[f"updates_{self._name}"]
        means = {key: t.mean(1, keepdim=True).double() for key, t in self.moments.items()}
        ones = self._player.rows.new_ones(len(self._player.rows), 1, dtype=torch.float64)
        stepsize = stepsize_of(optimizer, optimizer.param_groups[0], means, slice(None), steps)
        return Report(
            ones if stepsize is None else ones * stepsize, [*means.values(), ones][0], 0.5
        )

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

    def restore(self, states: Sequence[Sequence[dict[str, Any]]]) -> None:
        """After the moments. The optimizer's own loading puts each value on its device."""
        for row, (optimizer, saved) in enumerate(zip(self._optimizers, states, strict=True)):
            state = {
                place: copy.deepcopy(own)
                | {key: views[row][index] for key, views in self._views.items() if key in own}
                for index, (place, own) in enumerate(zip(self._places, saved, strict=True))
                if own
            }
            groups = optimizer.param_groups
            optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
            optimizer.param_groups = groups  # the very dicts, which Minimax has too
        self._adopt_moments()

    def _step(self, gradient: Gradient, outgoing: Tensor | None) -> None:
        player, spans = self._player, gradient.spans
        if self._name == "y":
            spans = [-span for span in spans]
        elif not gradient.is_local:  # some optimizers write to the gradient
            spans = [span.clone() for span in spans]
        if self._targets is None and (outgoing is not None or player.stacked):
            self._targets = player.by_node(
                player.in_spans(player.rows if outgoing is None else outgoing)
            )
        missing = self._adopt_moments()
        for row, gradients in enumerate(player.by_node(spans)):
            optimizer, parameters = self._optimizers[row], self._parameters[row]
            if optimizer.param_groups[0] is not self._groups[0]:
                for inner, group in zip(optimizer.param_groups, self._groups, strict=True):
                    inner.update(lr=group["lr"], weight_decay=group["weight_decay"])
            # As ever in torch, a parameter with no gradient is passed over.
            wanted = [
                p.grad is not None if gradient.is_local else p.requires_grad
                for p in player.holders[0 if player.stacked else row]
            ]
            own = [(parameter.data, parameter.grad) for parameter in parameters]
            try:
                for index, parameter in enumerate(parameters):
                    if self._targets is not None:
                        parameter.data = self._targets[row][index]
                    parameter.grad = gradients[index] if wanted[index] else None
                optimizer.step()
            finally:
                for parameter, (data, earlier) in zip(parameters, own, strict=True):
                    parameter.data, parameter.grad = data, earlier
        self._adopt_moments(missing)

    def _adopt_moments(self, missing: frozenset[int] = frozenset()) -> frozenset[int]:
        """Make each second moment a view of ours, and return the views that have none yet.

        One that was `missing` is new, and is added to what the neighbours have sent meanwhile.
        """
        absent = set()
        for state, key, view in self._moment_slots():
            if key not in state:
                absent.add(id(view))
            elif state[key] is not view:
                state[key] = (
                    view.add_(state[key]) if id(view) in missing else view.copy_(state[key])
                )
        return frozenset(absent)

    def _moment_slots(self) -> Iterator[tuple[dict[str, Any], str, Tensor]]:
        for key, views in self._views.items():
            for optimizer, parameters, own in zip(
                self._optimizers, self._parameters, views, strict=True
            ):
                for parameter, view in zip(parameters, own, strict=True):
                    yield optimizer.state.get(parameter, {}), key, view


def _flat(optimizer: Optimizer) -> list[Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def _on_cpu(value: Any) -> Any:
    return value.to("cpu", copy=True) if isinstance(value, Tensor) else copy.deepcopy(value)


def _second_moments(optimizer: Optimizer) -> dict[str, torch.dtype]:
    """torch makes its state lazily, so a twin with tiny parameters takes a step to show it."""
    twin = object.__new__(type(optimizer))
    vars(twin).update(vars(optimizer), state=defaultdict(dict), param_groups=[])
    vars(twin).update({key: OrderedDict() for key in vars(twin) if key.endswith("_hooks")})
    vars(twin).pop("step", None)  # a scheduler's wrapper, bound to the original
    for group in optimizer.param_groups:
        for like in [p for p in group["params"] if p.is_floating_point()][:1]:
            tiny = like.new_ones([2] * like.ndim).requires_grad_()
            tiny.grad = torch.ones_like(tiny)
            twin.param_groups.append(group | {"params": [tiny]})
            for key, value in optimizer.state.get(like, {}).items():  # Adagrad's is there already
                is_shaped = isinstance(value, Tensor) and value.shape == like.shape and like.ndim
                twin.state[tiny][key] = torch.ones_like(tiny) if is_shaped else copy.deepcopy(value)
    try:
        twin.step()
    except Exception as error:
        if not optimizer.state:
            name = type(optimizer).__name__
            raise DminimaxError(
                f"{name} cannot take a plain step() on dense gradients, as Minimax needs: {error}"
            ) from error
    return {
        key: state[key].dtype
        for key in SECOND_MOMENTS
        for parameter, state in (*twin.state.items(), *optimizer.state.items())
        if key in state and getattr(state[key], "shape", None) == parameter.shape
    }
