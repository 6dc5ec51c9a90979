"""The hosted nodes' copies of the model: both players' parameters, and their buffers."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from dminimax.errors import DminimaxError
from dminimax.network import Network
from dminimax.optim.buffers import Buffers, renew_singular_vectors
from dminimax.optim.parameters import FlatParameters, checksum
from dminimax.optim.players import Group, Players

Trained = dict[str, list[bool]]
"""For each player, which of one node's parameters are in its rows. The others are frozen."""


class Replicas:
    """One layout of the model. A parameter that starts to train calls for a new one."""

    def __init__(
        self,
        players: Players,
        network: Network,
        *,
        earlier: "Replicas | None" = None,
        trained: Trained | None = None,
    ) -> None:
        groups, stacked = players.groups, players.stacked
        self.buffers, self._network, self._stacked = players.buffers, network, stacked
        self._holders = 1 if stacked else players.hosted
        self.given = {name: self._by_holder(own) for name, own in groups.items()}
        self.trained = trained or {name: self._trained(name, earlier) for name in self.given}
        self._frozen = [
            parameter
            for name, holders in self.given.items()
            for holder in holders
            for parameter, trains in zip(holder, self.trained[name], strict=True)
            if not trains and parameter.numel()
        ]
        self._outline = _outline([*groups["x"], *groups["y"]])
        self._check()
        self.players = {name: self._flatten(name, own) for name, own in groups.items()}

    def is_outdated(self, groups: Sequence[Group]) -> bool:
        """Whether a parameter has been unfrozen, or a group or a set added, since it was made."""
        return self._outline != _outline(groups) or any(p.requires_grad for p in self._frozen)

    def layout(self) -> dict[str, Any]:
        """What ranks must agree on, and what a saved state must match."""
        layout: dict[str, Any] = {}
        for name, player in self.players.items():
            layout[f"the dtype of {name}"] = str(player.rows.dtype)
            for index, shape in enumerate(player.shapes):
                layout[f"the shape of {name}'s parameter {index}"] = list(shape)
        for name, rows in self.rows().items():
            layout[f"the size of {name}"] = list(rows.shape[1:])
        return layout

    def message_layout(self) -> dict[str, Any]:
        """What else shapes the messages. A saved state may differ in it."""
        layout: dict[str, Any] = {}
        for name, player in self.players.items():
            layout[f"{name}'s blocks"] = [block.stop for block in player.blocks]
            layout[f"{name}'s frozen parameters"] = [
                [index, *parameter.shape[self._stacked :]]
                for index, parameter in enumerate(self.given[name][0])
                if not self.trained[name][index]
            ]
        return layout

    def frozen_checksums(self) -> dict[str, Any]:
        """What is frozen is never handed to a joiner, and so must be equal already."""
        return {
            f"the values of {name}'s frozen parameter {index}": checksum(
                parameter[0] if self._stacked else parameter
            )
            for name, holders in self.given.items()
            for index, parameter in enumerate(holders[0])
            if not self.trained[name][index]
        }

    @torch.no_grad()
    def start_from_node_zero(self, earlier: "Replicas | None" = None) -> None:
        """All of the model, or what `earlier` did not have."""
        rows = self.rows() if earlier is None else {}
        outside = [
            copies
            for name, holders in self.given.items()
            for index, copies in enumerate(zip(*holders, strict=True))
            if (index >= len(earlier.trained[name]) if earlier else not self.trained[name][index])
        ]
        frozen = [copies[0][0] if self._stacked else copies[0] for copies in outside]
        firsts, processes = [*(own[0] for own in rows.values()), *frozen], self._network.processes
        # What is pretrained or seeded alike is the same everywhere, and need not cross the wire.
        ranks = processes.gather([processes.count > 1 and checksum(each) for each in firsts])
        values = (
            first.clone() if len(set(checksums)) == 1 else processes.from_first(first.clone())
            for first, *checksums in zip(firsts, *ranks, strict=True)
        )
        if earlier is None:
            self.write({name: next(values).expand_as(own) for name, own in rows.items()})
            self.buffers.keep_statistics_finite()
        for copies, value in zip(outside, values, strict=True):
            for copy in copies:
                copy.copy_(value)

    def columns_from(self, earlier: "Replicas", name: str) -> list[tuple[slice, slice]]:
        """For each parameter that both layouts train, its columns here and there."""
        here, there = (
            {
                index: model.players[name].columns(place)
                for place, index in enumerate(model.places(name))
            }
            for model in (self, earlier)
        )
        return [(here[index], there[index]) for index in here if index in there]

    def places(self, name: str) -> list[int]:
        """Of the trained parameters among the given ones."""
        return [index for index, trains in enumerate(self.trained[name]) if trains]

    def bind(self) -> None:
        """Make sure that the players' rows are still the model's parameters."""
        for player in self.players.values():
            player.bind()

    def rows(self) -> dict[str, Tensor]:
        """The players and their buffers, with a row for each hosted node. For reading only."""
        self.bind()
        return {name: player.rows for name, player in self.players.items()} | self.buffers.rows()

    @torch.no_grad()
    def write(self, rows: Mapping[str, Tensor]) -> None:
        for name, player in self.players.items():
            player.write(rows[name])
        self.buffers.write(rows)

    def buffers_of(self, modules: Sequence[nn.Module]) -> Buffers:
        """Of modules that the optimizer does not otherwise know. A collective if there are any."""
        for module in modules:
            if not isinstance(module, nn.Module):
                raise DminimaxError(f"averaged() takes modules, not a {type(module).__name__}")
        if modules and not self._network.group.placement.is_one_to_a_process:
            raise DminimaxError(
                "averaged() takes modules only with one node a process; give them to for_nodes"
            )
        others = Buffers({f"module {i}": [each] for i, each in enumerate(modules)}, stacked=False)
        if modules:
            self._network.processes.require_agreement(
                {name: f"{row.dtype} {list(row.shape[1:])}" for name, row in others.rows().items()}
            )
        return others

    @contextmanager
    def holding(self, means: dict[str, Tensor], others: Buffers | None = None) -> Iterator[None]:
        """These values on every node inside, and each node's own after. It empties `means`."""
        others = others or Buffers({}, stacked=False)
        own = {name: rows.detach().clone() for name, rows in (self.rows() | others.rows()).items()}
        try:
            with torch.no_grad():
                for target in (self, others):
                    target.write({name: mean.expand_as(own[name]) for name, mean in means.items()})
                means.clear()  # a model's worth of memory, which evaluation may want
                if self._network.nodes > 1 and not self._stacked:
                    renew_singular_vectors([*self.buffers.modules, *others.modules])
            yield
        finally:
            with torch.no_grad():
                self.bind()  # or the next step would take in the means from wherever they now are
                self.write(own)
                others.write(own)

    def _by_holder(self, groups: Sequence[Group]) -> list[list[Tensor]]:
        holders: list[list[Tensor]] = [[] for _ in range(self._holders)]
        for group in groups:
            count = len(group["params"]) // self._holders
            for row, holder in enumerate(holders):
                holder += group["params"][row * count : (row + 1) * count]
        return holders

    def _trained(self, name: str, earlier: "Replicas | None") -> list[bool]:
        """One that is frozen later stays in the rows, and is still gossiped."""
        before = set(earlier.places(name)) if earlier else set()
        return [
            index in before or (copies[0].numel() > 0 and any(p.requires_grad for p in copies))
            for index, copies in enumerate(zip(*self.given[name], strict=True))
        ]

    def _flatten(self, name: str, groups: Sequence[Group]) -> FlatParameters:
        numbers = [
            number
            for number, group in enumerate(groups)
            for _ in range(len(group["params"]) // self._holders)
        ]
        places = self.places(name)
        holders = [[holder[index] for index in places] for holder in self.given[name]]
        like = holders[0][0] if places else self.given["x"][0][self.places("x")[0]]
        in_groups = [numbers[index] for index in places]
        return FlatParameters(name, holders, in_groups, like, stacked=self._stacked)

    def _check(self) -> None:
        if not any(self.trained["x"]):
            raise DminimaxError("x has no parameter that requires a gradient")
        device = self.given["x"][0][self.places("x")[0]].device
        owners: dict[int, tuple[str, int]] = {}
        for name, holders in self.given.items():
            places = self.places(name)
            for row, holder in enumerate(holders):
                for parameter in (holder[index] for index in places):
                    _check_parameter(name, parameter, holders[0][places[0]].dtype, device)
                    _check_unshared(parameter, owners.get(id(parameter)), name, row)
                    owners[id(parameter)] = (name, row)
        if self._stacked:
            hosted = len(self._network.hosted)
            for tensor in (*self.given["x"][0], *self.given["y"][0], *self.buffers.rows().values()):
                if tensor.shape[:1] != (hosted,):
                    raise DminimaxError(
                        f"stacked tensors need a leading dimension of {hosted} nodes, but one "
                        f"has shape {list(tensor.shape)}"
                    )


def _outline(groups: Sequence[Group]) -> list[tuple[int, object]]:
    return [(len(group["params"]), group.get("project")) for group in groups]


def _check_parameter(
    name: str, parameter: Tensor, dtype: torch.dtype, device: torch.device
) -> None:
    if not parameter.is_leaf or not parameter.is_floating_point():
        raise DminimaxError(f"{name} holds a tensor that is not a real-valued leaf parameter")
    if parameter.dtype != dtype:
        raise DminimaxError(
            f"{name} mixes {dtype} and {parameter.dtype}; keep one dtype, and use autocast"
        )
    if parameter.device != device:
        raise DminimaxError(f"the parameters are on both {device} and {parameter.device}")


def _check_unshared(parameter: Tensor, owner: tuple[str, int] | None, name: str, row: int) -> None:
    if owner is not None:
        twice = "both players" if owner[0] != name else "two nodes"
        advice = "each needs a copy of its own"
        if owner == (name, row):
            twice, advice = "two groups", "choose one"
        raise DminimaxError(
            f"a parameter of shape {list(parameter.shape)} is given to {twice}; {advice}"
        )
