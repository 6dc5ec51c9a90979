"""The hosted nodes' copies of the model: both players' parameters, and their buffers."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from dminimax.comm.processes import Processes
from dminimax.errors import DminimaxError
from dminimax.optim.parameters import FlatParameters, checksum
from dminimax.optim.players import Given, Players

Trained = dict[str, list[bool]]
"""For each player, which of one node's parameters are in its rows. The others are frozen."""


class Replicas:
    """One layout of the model. A parameter that starts to train calls for a new one."""

    def __init__(
        self, players: Players, earlier: "Replicas | None" = None, trained: Trained | None = None
    ) -> None:
        self.source, self.buffers = players, players.buffers
        self.given = {name: players.given(name) for name in "xy"}
        self.trained = trained or {name: self._trained(name, earlier) for name in "xy"}
        moving = {name: self._by_place(name, is_trained=True) for name in "xy"}
        self._frozen = {name: self._by_place(name, is_trained=False) for name in "xy"}
        frozen = [each for own in self._frozen.values() for each in own.values()]
        self._may_train = [p for each in frozen for p in each.copies if p.numel()]
        self._outline = _outline(players)
        if not moving["x"]:
            raise DminimaxError("x has no parameter that requires a gradient")
        like = {name: next(iter((moving[name] or moving["x"]).values())).copies[0] for name in "xy"}
        self._check(moving, like)
        self.players = {n: FlatParameters(n, players, moving[n], like[n]) for n in "xy"}

    def is_outdated(self) -> bool:
        """Whether a parameter has been unfrozen, or a group or a set added, since it was made."""
        is_unfrozen = any(parameter.requires_grad for parameter in self._may_train)
        return is_unfrozen or self._outline != _outline(self.source)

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
                [place, *each.of_node(0).shape] for place, each in self._frozen[name].items()
            ]
        return layout

    def frozen_checksums(self) -> dict[str, Any]:
        """What is frozen is never handed to a joiner, and so must be equal already."""
        return {
            f"the values of {name}'s frozen parameter {place}": checksum(each.of_node(0))
            for name, frozen in self._frozen.items()
            for place, each in frozen.items()
        }

    @torch.no_grad()
    def start_from_node_zero(self, processes: Processes, earlier: "Replicas | None" = None) -> None:
        """All of the model, or what `earlier` did not have."""
        if earlier is None:
            rows, others = self.rows(), [*self._frozen["x"].values(), *self._frozen["y"].values()]
        else:
            rows, others = {}, [p for n in "xy" for p in self.given[n][len(earlier.given[n]) :]]
        firsts = [*(own[0] for own in rows.values()), *(each.of_node(0) for each in others)]
        # What is pretrained or seeded alike is the same everywhere, and need not cross the wire.
        ranks = processes.gather([processes.count > 1 and checksum(each) for each in firsts])
        values = (
            first.clone() if len(set(checksums)) == 1 else processes.from_first(first.clone())
            for first, *checksums in zip(firsts, *ranks, strict=True)
        )
        if earlier is None:
            self.write({name: next(values).expand_as(own) for name, own in rows.items()})
            self.buffers.keep_statistics_finite()
        for each, value in zip(others, values, strict=True):
            for copy in each.copies:
                copy.copy_(value)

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

    def _trained(self, name: str, earlier: "Replicas | None") -> list[bool]:
        """One that is frozen later stays in the rows, and is still gossiped."""
        before = earlier.players[name].columns if earlier else {}
        return [
            place in before or any(p.requires_grad and p.numel() for p in each.copies)
            for place, each in enumerate(self.given[name])
        ]

    def _by_place(self, name: str, *, is_trained: bool) -> dict[int, Given]:
        given = enumerate(self.given[name])
        return {place: each for place, each in given if self.trained[name][place] == is_trained}

    def _check(self, moving: Mapping[str, Mapping[int, Given]], like: Mapping[str, Tensor]) -> None:
        owners: dict[int, tuple[str, int]] = {}
        for name, own in moving.items():
            for each in own.values():
                for row, parameter in enumerate(each.copies):
                    _check_parameter(name, parameter, like[name].dtype, like["x"].device)
                    _check_unshared(parameter, owners.get(id(parameter)), name, row)
                    owners[id(parameter)] = (name, row)
        if self.source.stacked:
            parameters = [each.copies[0] for own in self.given.values() for each in own]
            for tensor in (*parameters, *self.buffers.rows().values()):
                if tensor.shape[:1] != (self.source.hosted,):
                    raise DminimaxError(
                        f"stacked tensors need a leading dimension of {self.source.hosted} nodes, "
                        f"but one has shape {list(tensor.shape)}"
                    )


def _outline(players: Players) -> list[tuple[int, object]]:
    groups = (*players.groups["x"], *players.groups["y"])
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
